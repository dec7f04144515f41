"""What ``effect`` returns: figures with intervals, as a table, as sentences and as JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from devsim.evaluation.intervals import MIN_LOCATIONS, Estimate

EFFECT_FILE = "effect.json"
PLOT_FILE = "effect.png"
PREDICTIONS_FILE = "predictions.csv"


@dataclass(frozen=True)
class Figures:
    """One figure on A, over all the test devices, and on each of them."""

    clean: Estimate
    unseen: Estimate
    devices: dict[str, Estimate]

    def rows(self) -> list[tuple[str, Estimate]]:
        """Return the figures with their titles, in the order of the table and the plot."""
        return [("A (clean)", self.clean), *self.devices.items(), ("All unseen", self.unseen)]

    def as_dict(self) -> dict[str, Any]:
        """Return plain values for JSON."""
        devices = {name: estimate._asdict() for name, estimate in self.devices.items()}
        return {"clean": self.clean._asdict(), "unseen": self.unseen._asdict(), "devices": devices}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Undo ``as_dict``."""

        def estimate(entry: Mapping[str, Any]) -> Estimate:
            return Estimate(entry["value"], entry["interval"] and tuple(entry["interval"]))

        devices = {name: estimate(entry) for name, entry in stored["devices"].items()}
        return cls(estimate(stored["clean"]), estimate(stored["unseen"]), devices)


@dataclass(frozen=True)
class Condition:
    """The macro accuracy, from 0 to 1, of a model trained on A and these ``devices``.

    ``difference`` is paired, from A alone, which itself has None. ``trials`` holds each trial's
    accuracy over all the test devices. ``verdict`` is ``verdict_on`` the difference on those.
    """

    devices: list[str]
    accuracy: Figures
    difference: Figures | None
    trials: list[float]
    verdict: str | None


@dataclass(frozen=True)
class Effect:
    """An experiment's result. The first of ``conditions`` is A alone.

    ``gain_db`` is the corpus's attenuation, and ``clipped_share`` what the worst device still
    clips. ``notes`` belong beside the figures wherever they are reported.
    """

    model: str
    conditions: dict[str, Condition]
    trials: list[str]
    test_clips: int
    test_locations: int
    gain_db: int
    clipped_share: float
    notes: list[str]

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return a header and rows of text: accuracy in percent, and differences in points."""
        header, columns = ["Tested on"], []
        for name, condition in self.conditions.items():
            header.append(f"{name}, %")
            columns.append([format_percent(e) for _, e in condition.accuracy.rows()])
            if condition.difference:
                header.append("Difference")
                columns.append([format_percent(e, "+") for _, e in condition.difference.rows()])
        titles = [title for title, _ in condition.accuracy.rows()]
        return header, [list(row) for row in zip(titles, *columns, strict=True)]

    def summary(self) -> list[str]:
        """Return the answer, and what it rests on, in sentences."""
        baseline = next(iter(self.conditions.values()))
        lines = []
        for name, condition in self.conditions.items():
            if condition.difference is None:
                continue
            unseen, clean = condition.difference.unseen, condition.difference.clean
            gains = [100 * (a - b) for a, b in zip(condition.trials, baseline.trials, strict=True)]
            spread = f" Single trials gave {min(gains):+.1f} to {max(gains):+.1f}."
            lines += [
                f"{name}, on unseen devices: {condition.verdict}, {format_percent(unseen, '+')} "
                f"points.{spread * (len(gains) > 1)}",
                f"{name}, on clean audio: {verdict_on(clean, self.test_locations)}, "
                f"{format_percent(clean, '+')} points.",
            ]
        enough = baseline.accuracy.clean.interval is not None
        return [
            *lines,
            f"Model {self.model}, {len(self.trials)} trial(s), {self.test_clips:,} test clips from "
            f"{self.test_locations:,} locations. "
            + ("Brackets hold 95% intervals." if enough else "That is too few for intervals."),
            f"The corpus's gain was {self.gain_db} dB, at which no device clips over "
            f"{self.clipped_share * 10_000:.2f} samples in 10,000.",
        ]

    def as_dict(self) -> dict[str, Any]:
        """Return plain values for JSON."""
        conditions = {
            name: {
                **vars(condition),
                "accuracy": condition.accuracy.as_dict(),
                "difference": condition.difference and condition.difference.as_dict(),
            }
            for name, condition in self.conditions.items()
        }
        return {**vars(self), "conditions": conditions}

    def as_json(self) -> str:
        """Return what ``effect --json`` prints."""
        return json.dumps(self.as_dict(), indent=2)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Undo ``as_dict``."""
        conditions = {
            name: Condition(
                entry["devices"],
                Figures.from_dict(entry["accuracy"]),
                entry["difference"] and Figures.from_dict(entry["difference"]),
                entry["trials"],
                entry["verdict"],
            )
            for name, entry in stored["conditions"].items()
        }
        return cls(**{**stored, "conditions": conditions})


def format_percent(estimate: Estimate, sign: str = "") -> str:
    """Return a figure from 0 to 1 as ``71.2 [68.0, 74.1]``."""
    value, *ends = (f"{100 * x:{sign}.1f}" for x in (estimate.value, *(estimate.interval or ())))
    return f"{value} [{', '.join(ends)}]" if ends else value


def verdict_on(difference: Estimate, locations: int) -> str:
    """Return ``better``, ``worse`` or ``no clear effect``, or why there is no interval."""
    if difference.interval is None:
        return (
            f"too few {'locations' if locations < MIN_LOCATIONS else 'trials or locations'} to tell"
        )
    if not difference.excludes_zero:
        return "no clear effect"
    return "better" if difference.value > 0 else "worse"
