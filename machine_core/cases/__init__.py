"""This package reads cases as people save them. docs/reference/cases.md describes what is read and what is refused."""
