"""Outside agent programs reach the model and the tools through a loopback gateway."""
