"""Reading and writing a person's working tree."""
