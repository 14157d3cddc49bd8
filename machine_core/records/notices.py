"""What to tell someone who is about to pay for a job."""


class Caution(str):
    """A notice that the job may not be worth its money. Any other is a plain string."""

    def __new__(cls, text: str) -> "Caution":
        return super().__new__(cls, f"Warning: {text}")
