"""Reading cases as people save them. docs/cases.md describes what is read and what is refused."""
