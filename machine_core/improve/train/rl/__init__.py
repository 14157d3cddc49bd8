"""Reinforcement learning, with the rubric's score as the reward."""
