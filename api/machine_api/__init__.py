"""The ways in: the service, its HTTP app, and the command line."""
