"""These modules show results in the terminal."""
