"""`machine up`: a whole deployment on one host."""
