"""A noise gate, which mutes pauses."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from devsim.errors import DevsimError
from devsim.signal.arrays import Floats, Samples
from devsim.stages.frames import FRAME_MS, FrameGain
from devsim.stages.kernel import kernel
from devsim.stages.stage import LEVEL_RANGE_DBFS, ClipContext, Processor, Stage

_PEAK_FALL_DB_PER_SECOND = 3.0
_PEAK_FALL = 10 ** (-_PEAK_FALL_DB_PER_SECOND * FRAME_MS / 10_000)


@dataclass(frozen=True)
class Gate(Stage):
    """Opens for each 10 ms whose RMS passes ``threshold_dbfs``, and is fully open at their start.

    It stays open for ``hold_ms`` more, and then fades over ``release_ms`` to digital silence, or
    to ``depth_db`` down if that is given. With ``below_peak_db`` it also opens for all that is
    within so many dB of the recent peak, which falls by 3 dB a second. It then mutes the pauses
    between sounds, but never a quiet talker or a steady scene.

    With ``cut_percent``, that share of clips stops early, as a recording that was then padded:
    its end is digital silence, for a time drawn evenly up to ``cut_ms``. The cut never comes
    sooner than ``hold_ms`` after the clip's largest sample, so it cannot erase the main sound.
    """

    table: ClassVar[str] = "gate"

    threshold_dbfs: float = -50.0
    hold_ms: float = 100.0
    release_ms: float = 30.0
    depth_db: float | None = None
    below_peak_db: float | None = None
    cut_percent: float | None = None
    cut_ms: float | None = None

    def __post_init__(self) -> None:
        self._check(
            threshold_dbfs=LEVEL_RANGE_DBFS,
            hold_ms=(0, 60_000),
            release_ms=(0, 60_000),
            depth_db=(0, 200),
            below_peak_db=(0, 200),
            cut_percent=(0, 100),
            cut_ms=(0, 10_000),
        )
        if (self.cut_percent is None) != (self.cut_ms is None):
            raise DevsimError(
                "[gate] has one of `cut_percent` and `cut_ms`. Give both, or neither."
            )

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        """Whether chance decides which clips are cut."""
        return bool(self.cut_percent)

    def start(self, context: ClipContext) -> Processor:
        gating = _Gating(self, context.rate)
        if not self.cut_percent or not self.cut_ms:
            return gating
        chance, share = (context.clip_hash("cut", draw) / 2**64 for draw in ("chance", "length"))
        if 100 * chance >= self.cut_percent:
            return gating
        per_ms = context.rate / 1000
        return _Cutting(gating, round(share * self.cut_ms * per_ms), round(self.hold_ms * per_ms))

    def describe(self) -> str:
        action = "mutes" if self.depth_db is None else f"lowers by {self.depth_db:g} dB"
        pause = f"under {self.threshold_dbfs:g} dBFS"
        if self.below_peak_db is not None:
            pause += f" and {self.below_peak_db:g} dB under the recent peak"
        text = f"{action} what stays {pause} for {self.hold_ms:g} ms"
        if self.cut_percent:
            text += f", and up to the last {self.cut_ms:g} ms of {self.cut_percent:g}% of clips"
        return text


class _Settings(NamedTuple):
    threshold: float
    share_of_peak: float
    hold_frames: int
    release_frames: int


class _Gating(FrameGain):
    def __init__(self, gate: Gate, rate: int) -> None:
        super().__init__(rate)
        self._settings = _Settings(
            threshold=10 ** (gate.threshold_dbfs / 10),
            # No frame is above the peak, so a share of 1 leaves the threshold to decide.
            share_of_peak=1.0 if gate.below_peak_db is None else 10 ** (-gate.below_peak_db / 10),
            # The gain at the start of the next frame is the one at the end of this.
            hold_frames=1 + round(gate.hold_ms / FRAME_MS),
            release_frames=max(1, round(gate.release_ms / FRAME_MS)),
        )
        self._closed_gain = 0.0 if gate.depth_db is None else 10 ** (-gate.depth_db / 20)
        self._peak = 0.0
        self._quiet_frames = self._settings.hold_frames + self._settings.release_frames
        self._frames = self._closed_frames = 0

    def _settle(self, powers: Floats) -> None:
        # Run backwards, the clip's start stands for the sound that came before it.
        self._peak = float(powers.max())
        self._advance(powers[::-1].copy())
        self._peak = float(powers.max())

    def _gains(self, powers: Floats) -> Floats:
        openness = self._advance(powers)
        self._frames += len(openness)
        self._closed_frames += len(openness) - int(np.count_nonzero(openness))
        return self._closed_gain + (1 - self._closed_gain) * openness

    def _advance(self, powers: Floats) -> Floats:
        openness, self._peak, self._quiet_frames = _openness(
            powers, self._peak, self._quiet_frames, *self._settings
        )
        return openness

    def statistics(self) -> dict[str, float]:
        return {"gated_share": self._closed_frames / max(self._frames, 1)}


class _Cutting(Processor):
    """Holds back ``length`` samples, since only the last chunk shows where the clip ends."""

    def __init__(self, gating: _Gating, length: int, hold: int) -> None:
        self._gating, self._length, self._hold = gating, length, hold
        self._held = np.empty(0, np.float32)
        self._peak, self._since_peak = 0.0, 0

    def process(self, chunk: Samples, last: bool) -> Samples:
        gated = self._gating.process(chunk, last)
        self._since_peak += len(gated)
        if (peak := float(np.abs(gated).max(initial=0))) > self._peak:
            self._peak, self._since_peak = peak, len(gated) - 1 - int(np.abs(gated).argmax())
        samples = np.concatenate([self._held, gated])
        if last:
            cut = min(self._length, max(self._since_peak - self._hold, 0))
            samples[len(samples) - cut :] = 0
            return samples
        done = max(len(samples) - self._length, 0)
        self._held = samples[done:].copy()
        return samples[:done]

    def statistics(self) -> dict[str, float]:
        return self._gating.statistics()


@kernel
def _openness(
    powers: Floats,
    peak: float,
    quiet_frames: int,
    threshold: float,
    share_of_peak: float,
    hold_frames: int,
    release_frames: int,
) -> tuple[Floats, float, int]:
    openness = np.empty_like(powers)
    for k in range(powers.size):
        peak = max(peak * _PEAK_FALL, powers[k])
        quiet_frames = 0 if powers[k] > min(threshold, peak * share_of_peak) else quiet_frames + 1
        openness[k] = min(max(1 - (quiet_frames - hold_frames) / release_frames, 0.0), 1.0)
    return openness, peak, quiet_frames
