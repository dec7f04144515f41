"""Random numbers that no version of numpy or Python can change."""

from devsim.hashing import stable_hash

Span = tuple[float, float]


class Dice:
    """Draws that depend on a key and on their own label, and not on one another's order."""

    def __init__(self, *key: object) -> None:
        self._key = key

    def part(self, *label: object) -> "Dice":
        """Return dice for one part of the subject, independent of these."""
        return Dice(*self._key, *label)

    def uniform(self, label: str, span: Span) -> float:
        """Return a number spread evenly over the span."""
        low, high = span
        return low + (high - low) * self._fraction(label)

    def log_uniform(self, label: str, span: Span) -> float:
        """Return a number whose logarithm is spread evenly over the span's."""
        low, high = span
        return float(low * (high / low) ** self._fraction(label))

    def whole(self, label: str, span: tuple[int, int]) -> int:
        """Return a whole number of the span, ends included."""
        low, high = span
        return low + stable_hash(*self._key, label) % (high - low + 1)

    def _fraction(self, label: str) -> float:
        return stable_hash(*self._key, label) / (1 << 64)
