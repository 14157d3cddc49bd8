"""A machine's own loop.py runs in a sandbox, and reaches the model and the tools through a pipe."""
