"""A model's 429s show how many calls it takes at once. This keeps to that number, and now and then tries for more."""

from dataclasses import dataclass

_MEMORY_SECONDS = 600
_ANSWERS_FOR_ONE_MORE = 40  # So while the model's limit stands, one call in forty is refused.
_NEAR = 0.75


@dataclass
class Congestion:
    found: int | None = None
    before: int = 0  # So many calls were in flight when the latest refusals began.
    answers: int = 0  # These have come since the last refusal.
    refused_at: float = 0
    paused_until: float = 0

    def most_in_flight(self, now: float) -> int | None:
        """It grows slowly past the last refusal, and then ever faster, in case that limit was a passing one."""
        if self.found is None or now - self.refused_at > _MEMORY_SECONDS:
            return None
        return self.found + int((self.answers / _ANSWERS_FOR_ONE_MORE) ** 2)

    def refused(self, others_in_flight: int, pause: float, now: float) -> None:
        most = self.most_in_flight(now)
        is_near = most and others_in_flight >= _NEAR * ((self.found or 0) if self.answers else self.before)
        if self.answers or most is None:
            self.before = others_in_flight + 1
        if most and is_near:  # We only went a little past the limit that we knew, so the other calls need not pause.
            self.found = max(1, min(most - 1, others_in_flight))
        else:
            self.paused_until = max(self.paused_until, now + pause)
            # A model that takes no call at all is out of something else, such as its requests for this minute.
            self.found = others_in_flight or self.before // 2 or (most and 1)
        self.answers, self.refused_at = 0, now
