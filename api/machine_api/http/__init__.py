"""The service over HTTP: the server, and the client that calls it."""
