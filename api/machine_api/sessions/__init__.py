"""A session runs a machine's loop and tools where the person is. Its model calls go through the service."""
