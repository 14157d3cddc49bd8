"""SQL is the truth. Each module here holds the queries on one noun, as functions of a transaction."""
