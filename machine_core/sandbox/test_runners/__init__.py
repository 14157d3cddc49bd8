"""This package runs a case's tests, and checks that a case is fit to use."""
