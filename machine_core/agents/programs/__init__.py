"""Outside agent programs, which reach the model and the tools through a loopback gateway."""
