"""What a machine is, and how it is read from a folder."""
