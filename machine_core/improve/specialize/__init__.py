"""`specialize` has a model write a child machine and its cases. Nothing that it writes is trusted."""
