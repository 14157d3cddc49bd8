"""Each operation is one request model. Its command and its method in the SDK both derive from it."""
