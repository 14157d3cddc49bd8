"""Queries for people who are looking around, written to stay quick on a large store."""
