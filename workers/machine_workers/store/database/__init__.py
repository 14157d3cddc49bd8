"""This package holds the schema, connections and transactions."""
