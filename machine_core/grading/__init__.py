"""How one run is graded."""
