"""These specs say what can be asked of the workers, and what comes back."""
