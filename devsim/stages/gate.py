"""A noise gate, which mutes pauses."""

from collections import deque
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, NamedTuple

import numpy as np

from devsim.errors import DevsimError
from devsim.signal.arrays import Floats, Samples
from devsim.stages.frames import FRAME_MS, FrameGain
from devsim.stages.kernel import kernel
from devsim.stages.stage import LEVEL_RANGE_DBFS, ClipContext, Processor, Stage

_UNDER_ALL_SOUND_DBFS = -150.0
_PAUSE_SHARE = 10 ** (-25 / 10)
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
    its end is digital silence, for a time drawn evenly up to ``cut_ms``. Only a last pause is cut,
    from ``hold_ms`` after the last sound within 25 dB of the clip's loudest, so that labels hold.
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
        if self.cut_percent and self.cut_ms:
            chance, share = (context.clip_hash("cut", n) / 2**64 for n in ("chance", "length"))
            if 100 * chance < self.cut_percent:
                cut = round(share * self.cut_ms * context.rate / 1000)
                return _Cutting(self, context.rate, cut)
        return _Gating(self, context.rate)

    def describe(self) -> str:
        action = "mutes" if self.depth_db is None else f"lowers by {self.depth_db:g} dB"
        pause = f"under {self.threshold_dbfs:g} dBFS"
        if self.below_peak_db is not None:
            pause += f" and {self.below_peak_db:g} dB under the recent peak"
        text = f"{action} what stays {pause} for {self.hold_ms:g} ms"
        if not self.cut_percent:
            return text
        cut = f"mutes up to {self.cut_ms:g} ms of the last pause in {self.cut_percent:g}% of clips"
        return cut if self.threshold_dbfs <= _UNDER_ALL_SOUND_DBFS else f"{text}, and {cut}"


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


class _Cutting(_Gating):
    """Holds back ``cut`` samples, since only the last chunk shows where the clip ends."""

    def __init__(self, gate: Gate, rate: int, cut: int) -> None:
        super().__init__(gate, rate)
        self._cut, self._ending = cut, np.empty(0, np.float32)
        self._loudest, self._sounding_frames, self._samples = 0.0, 0, 0
        self._open_frames: deque[bool] = deque(maxlen=cut // self._length + 1)

    def _gains(self, powers: Floats) -> Floats:
        self._loudest = max(self._loudest, float(powers.max(initial=0)))
        if (sounding := np.flatnonzero(powers >= self._loudest * _PAUSE_SHARE)).size:
            self._sounding_frames = self._frames + int(sounding[-1]) + 1
        gains = super()._gains(powers)
        self._open_frames.extend(gains > self._closed_gain)
        return gains

    def process(self, chunk: Samples, last: bool) -> Samples:
        self._samples += len(chunk)
        samples = np.concatenate([self._ending, super().process(chunk, last)])
        if not last:
            done = max(len(samples) - self._cut, 0)
            self._ending = samples[done:].copy()
            return samples[:done]
        kept = (self._sounding_frames + self._settings.hold_frames) * self._length
        cut = min(self._cut, max(self._samples - kept, 0))
        samples[len(samples) - cut :] = 0
        self._closed_frames += sum(islice(reversed(self._open_frames), cut // self._length))
        return samples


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
