"""What a client does to start and to finish each kind of improvement."""
