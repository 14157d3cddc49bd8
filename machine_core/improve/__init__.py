"""Making candidates, and putting them through the gate."""
