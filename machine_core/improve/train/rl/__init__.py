"""Reinforcement learning takes the rubric's score as its reward."""
