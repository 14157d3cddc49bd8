"""Having a model rewrite the instructions."""
