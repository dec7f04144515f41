"""One clip, of any number of channels, on its way through several devices."""

import statistics
from collections.abc import Sequence
from functools import partial

import numpy as np

from devsim.signal.arrays import Samples
from devsim.stages.chain import Chain, ChainProcessor, Lanes, Receiver, record_chunk
from devsim.stages.compressor import GAIN_REDUCTION


class Recorder:
    """The channels share each chain's draws. Each has its own noise and its own dynamics."""

    def __init__(self, chains: Sequence[Chain], channels: int) -> None:
        self._processors = [
            [ChainProcessor(_on_channel(chain, channel)) for channel in range(channels)]
            for chain in chains
        ]
        # A codec may finish more of one channel than of another.
        self._ahead: list[list[list[Samples]]] = [[[] for _ in range(channels)] for _ in chains]

    def record(
        self, chunk: Samples, receivers: Sequence[Receiver], last: bool, lanes: Lanes
    ) -> None:
        """Do as ``record_chunk`` does, with outputs in the chunk's own shape."""
        if chunk.ndim == 1:
            record_chunk(chunk, [mono for (mono,) in self._processors], receivers, last, lanes)
            return
        channels = np.ascontiguousarray(chunk.T)
        for processors, ahead, receive in zip(
            self._processors, self._ahead, receivers, strict=True
        ):
            for samples, processor, parts in zip(channels, processors, ahead, strict=True):
                record_chunk(samples, [processor], [partial(_keep, parts)], last, lanes)
            lanes.flush()
            outputs = [np.concatenate(parts) for parts in ahead]
            frames = min(map(len, outputs))
            ahead[:] = [[output[frames:].copy()] for output in outputs]
            receive(np.stack([output[:frames] for output in outputs], axis=1))

    def statistics(self) -> list[dict[str, float]]:
        """Return each chain's figures, as means over the channels. Ask after the last chunk."""
        found = []
        for processors in self._processors:
            each = [processor.statistics() for processor in processors]
            means = {name: statistics.fmean(one[name] for one in each) for name in each[0]}
            # Provenance gives every simulated file a gain reduction, with a compressor or without.
            found.append({GAIN_REDUCTION: 0.0} | means)
        return found


def _on_channel(chain: Chain, channel: int) -> Chain:
    if channel == chain.context.channel:
        return chain
    return chain._replace(context=chain.context._replace(channel=channel))


def _keep(parts: list[Samples], output: Samples) -> None:
    parts.append(output.copy())
