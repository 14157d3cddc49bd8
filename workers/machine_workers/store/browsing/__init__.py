"""Queries for people who are looking around. Each reads a bounded part of the store, however large that grows."""
