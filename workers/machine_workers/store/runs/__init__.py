"""Runs, their steps and their scores."""
