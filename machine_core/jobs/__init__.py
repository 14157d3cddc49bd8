"""What can be asked of the workers, and what comes back."""
