"""Running a case's tests, and checking that a case is fit to use."""
