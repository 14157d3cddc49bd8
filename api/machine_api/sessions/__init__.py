"""Using a machine where the person is: its loop and tools run here, and its model calls go through the service."""
