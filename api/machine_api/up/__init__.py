"""`machine up` runs a whole deployment on one host."""
