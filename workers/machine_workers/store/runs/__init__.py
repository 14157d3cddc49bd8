"""The store keeps runs, their steps and their scores."""
