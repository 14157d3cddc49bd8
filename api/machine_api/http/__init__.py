"""This package holds the service's HTTP server, and the client that calls it."""
