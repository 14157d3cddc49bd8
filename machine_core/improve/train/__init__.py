"""Fine-tuning on good runs."""
