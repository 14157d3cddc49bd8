"""The schema, connections and transactions."""
