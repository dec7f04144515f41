"""A device's chain: its response, then its stages. Many devices record one clip together."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from devsim.limits import MAX_RESPONSE_SECONDS
from devsim.signal.arrays import Samples, constant_offset, remove_offset
from devsim.signal.convolution import BlockSpectra, overlap_for
from devsim.signal.response import ImpulseResponse
from devsim.stages.agc import Agc
from devsim.stages.codec import Codec
from devsim.stages.compressor import LANES, Compressing, Compressor
from devsim.stages.gain import Gain
from devsim.stages.gate import Gate
from devsim.stages.noise import Noise
from devsim.stages.overload import Overload
from devsim.stages.stage import FIRST_CHUNK_SECONDS, ClipContext, Stage
from devsim.stages.suppressor import Suppressor

# The order in which sound passes the stages. `Device` has a field for each, named as its table.
STAGES: tuple[type[Stage], ...] = (
    Gain,
    Noise,
    Overload,
    Suppressor,
    Gate,
    Agc,
    Compressor,
    Codec,
)

# A 10 s clip fits in one chunk, and the first chunk outlasts any lead-in plus the settling time.
CHUNK_SECONDS = 2 * MAX_RESPONSE_SECONDS + 2

Receiver = Callable[[Samples], None]


class Chain(NamedTuple):
    """A device made ready for one channel of one clip by ``Device.chain``. It holds no state."""

    response: ImpulseResponse
    stages: tuple[Stage, ...]
    context: ClipContext

    def for_file(self, opening: Samples) -> "Chain":
        """Join the start of a file's audio to its key, since two corpora may share a name."""
        if not any(stage.is_random for stage in self.stages):
            return self
        start = opening[: FIRST_CHUNK_SECONDS * self.context.rate]
        key = f"{self.context.key} {xxhash.xxh3_128_hexdigest(start.tobytes())}"
        return self._replace(context=self.context._replace(key=key))

    def record(self, samples: Samples) -> Samples:
        """Return a whole mono clip as recorded, in a new array of the same length."""
        result, processors = np.empty_like(samples), [ChainProcessor(self)]
        size, filled = CHUNK_SECONDS * self.response.rate, 0
        if offset := constant_offset(samples[:size]):
            samples = remove_offset(samples.copy(), offset)

        def store(output: Samples) -> None:
            nonlocal filled
            result[filled : filled + len(output)] = output
            filled += len(output)

        for start in range(0, len(samples), size):
            last = start + size >= len(samples)
            record_chunk(samples[start : start + size], processors, [store], last)
        return result


class ChainProcessor:
    """One clip on its way through a chain."""

    def __init__(self, chain: Chain) -> None:
        self.response = chain.response
        self._processors = [stage.start(chain.context) for stage in chain.stages]
        self._tail: Samples | None = None
        self._started = 0  # how many stages have had their first chunk
        self._waiting: Samples | None = None  # what the next one has been offered so far

    @property
    def lone_compressor(self) -> Compressing | None:
        """The compressor, if it is the only stage, as on the paper's devices."""
        match self._processors:
            case [Compressing() as compressing]:
                return compressing
        return None

    def convolve(self, spectra: BlockSpectra, length: int, last: bool, slot: int) -> Samples:
        """Take a chunk of ``length`` samples, and return what it completes of the convolution."""
        convolved = spectra.convolved(self.response, slot)
        first = self._tail is None
        if self._tail is not None:
            convolved[: len(self._tail)] += self._tail
        self._tail = convolved[length:].copy()
        peak = self.response.peak
        return convolved[peak if first else 0 : length + peak if last else length]

    def process(self, audio: Samples, last: bool) -> Samples:
        """Take what ``convolve`` gave, and return the output that it completes."""
        for position, processor in enumerate(self._processors):
            # An earlier stage may hold samples back, and this one is owed a long first chunk.
            if position == self._started:
                if self._waiting is not None:
                    audio = np.concatenate([self._waiting, audio])
                if not last and len(audio) < FIRST_CHUNK_SECONDS * self.response.rate:
                    self._waiting = audio.copy()
                    return audio[:0]
                self._started, self._waiting = position + 1, None
            audio = processor.process(audio, last)
        return audio

    def statistics(self) -> dict[str, float]:
        """Return what all stages report of the clip. Ask after the last chunk."""
        return {key: value for p in self._processors for key, value in p.statistics().items()}


class Lanes:
    """Chunks that wait for their compressors, which work fastest four at a time.

    They may be of several devices or of several clips. Their audio lies in the thread's scratch
    memory, so ``flush`` before this thread records anything without these lanes.
    """

    def __init__(self) -> None:
        self._work: list[tuple[Compressing, Samples]] = []
        self._receivers: list[Receiver] = []

    @property
    def free_slot(self) -> int:
        """The slot of ``BlockSpectra.convolved`` that no waiting chunk uses."""
        return len(self._work)

    def add(self, compressor: Compressing, chunk: Samples, receive: Receiver) -> None:
        """Take a chunk. ``receive`` gets it, compressed, by the next ``flush``."""
        self._work.append((compressor, chunk))
        self._receivers.append(receive)
        if len(self._work) == LANES:
            self.flush()

    def flush(self) -> None:
        """Compress and hand on all that waits."""
        work, receivers, self._work, self._receivers = self._work, self._receivers, [], []
        if work:
            Compressing.together(work)
        for (_, chunk), receive in zip(work, receivers, strict=True):
            receive(chunk)


def record_chunk(
    chunk: Samples,
    processors: Sequence[ChainProcessor],
    receivers: Sequence[Receiver],
    last: bool,
    lanes: Lanes | None = None,
) -> None:
    """Give each processor's output to its receiver, which must use or copy it at once.

    Responses of similar length share the chunk's forward transform. Every chunk but the last must
    hold about ``CHUNK_SECONDS`` of audio. With ``lanes``, the last outputs of devices that have
    only a compressor may wait there for those of other clips.
    """
    own_lanes = lanes or Lanes()
    overlaps = [overlap_for(processor.response) for processor in processors]
    for overlap in sorted(set(overlaps)):
        spectra = BlockSpectra(chunk, overlap)
        for own_overlap, processor, receive in zip(overlaps, processors, receivers, strict=True):
            if own_overlap == overlap:
                audio = processor.convolve(spectra, len(chunk), last, own_lanes.free_slot)
                if compressor := processor.lone_compressor:
                    own_lanes.add(compressor, audio, receive)
                else:
                    receive(processor.process(audio, last))
    if not (lanes and last):
        own_lanes.flush()


def convolve_clip(samples: Samples, response: ImpulseResponse) -> Samples:
    """Return a mono clip through a response alone, with the response's peak at lag zero."""
    context = ClipContext(response.rate, seed=0, device="", location="", key="")
    return Chain(response, (), context).record(samples)
