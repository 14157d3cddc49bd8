"""Running a case's tests, and checking that a case is fit to use."""

from machine_core.sandbox.test_runners.case_check import check_case

__all__ = ["check_case"]
