"""Model clients, prices and usage."""
