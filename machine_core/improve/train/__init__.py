"""`train` changes a model's weights, on good runs or by reinforcement learning."""
