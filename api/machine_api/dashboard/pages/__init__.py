"""These modules serve the entries of the menu."""
