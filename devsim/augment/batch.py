"""A torch module that records each example of a batch on a device drawn at random."""

import logging
from collections.abc import Sequence
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import numpy as np

from devsim.augment.chooser import Choice, Chooser, Seed, one_rate, plain
from devsim.devices.lookup import DeviceSpecs
from devsim.errors import AudioError, DevsimError, require_extra
from devsim.limits import MAX_CHANNELS
from devsim.parallel import parallel_map
from devsim.signal.arrays import Samples, check_values, constant_offset, is_offset, remove_offset
from devsim.signal.response import ImpulseResponse
from devsim.stages.chain import CHUNK_SECONDS, Chain
from devsim.stages.compressor import Compressor

require_extra("torch", "train", "BatchDevice")

import torch  # noqa: E402

_BLOCK_PER_TAP = 4
_LEAST_SAMPLES_FOR_THREADS = 1 << 16  # a shorter clip spends too much of its time in Python

log = logging.getLogger(__name__)

T = TypeVar("T")


class BatchDevice(torch.nn.Module):
    """``RandomDevice`` for a batch, with the same arguments and draws, on the batch's own hardware.

    Like dropout, it does nothing in ``eval()`` mode. It has no weights, and passes no gradient.
    A device with any stage but the compressor runs on the CPU. There, long clips without a codec
    share torch's number of threads.

    >>> augment = BatchDevice("S1-S3", p=0.6, level_dbfs=-24.0)
    >>> recorded = augment(batch.cuda(), 32000)
    """

    def __init__(
        self,
        devices: DeviceSpecs,
        *,
        p: float = 0.5,
        seed: int | Seed = Seed.NOT_GIVEN,
        source: str | Path | None = None,
        level_dbfs: float | None = None,
        calibration_db: float | None = None,
    ) -> None:
        super().__init__()
        self._chooser = Chooser(devices, p, seed, source, level_dbfs, calibration_db)

    def set_epoch(self, epoch: int) -> None:
        """Start that epoch's draws. A resumed run then repeats them."""
        self._chooser.stream.set_epoch(epoch)

    def forward(
        self,
        batch: torch.Tensor,
        sample_rate: int | torch.Tensor,
        *,
        locations: Sequence[str] | None = None,
        keys: Sequence[object] | None = None,
    ) -> torch.Tensor:
        """Return a batch shaped (examples, samples) or (examples, channels, samples), recorded.

        ``locations`` and ``keys`` hold ``RandomDevice``'s ``location`` and ``key`` per example.
        """
        if not self.training:
            return batch
        _check_batch(batch)
        pairs = zip(_each(locations, batch, "locations"), _each(keys, batch, "keys"), strict=True)
        return self.record(batch, sample_rate, [self._chooser.choose(*pair) for pair in pairs])

    def record(
        self,
        batch: torch.Tensor,
        sample_rate: int | torch.Tensor,
        choices: Sequence[tuple[str, int] | Choice | None],
    ) -> torch.Tensor:
        """Record each example as chosen: (device's name, response's index), or None for as it is.

        Nothing is drawn, and the mode does not matter. The result has the batch's shape and type.
        """
        rate = one_rate(sample_rate)
        _check_batch(batch)
        chosen = {
            example: Choice(*choice)
            for example, choice in enumerate(_each(choices, batch, "choices"))
            if choice
        }
        if not chosen or not batch.numel():
            return batch
        examples = torch.tensor(list(chosen), device=batch.device)
        audio = batch.detach()[examples].float().flatten(0, -2)
        check_values(torch.stack(torch.aminmax(audio)).cpu().numpy(), "The batch")
        channels, chains = len(audio) // len(chosen), []
        for example, choice in chosen.items():
            chains += self._chooser.chains(choice, rate, channels, partial(_read, batch, example))
        audio = _record_rows(audio, chains)
        result = batch.clone()
        result[examples] = audio.view(-1, *batch.shape[1:]).to(batch)
        return result

    def extra_repr(self) -> str:
        return f"devices={list(self._chooser.devices)}, p={self._chooser.p}"


def apply_stages(audio: torch.Tensor, chains: Sequence[Chain]) -> torch.Tensor:
    """Put each row of (clips, samples) through its chain's compressor, if it has one.

    ``audio`` may be overwritten.
    """
    compressors = {
        row: stage
        for row, chain in enumerate(chains)
        for stage in chain.stages
        if isinstance(stage, Compressor)
    }
    if not compressors:
        return audio
    if audio.is_cuda and _triton_works(audio.device):
        from devsim.augment.batch_kernel import compress_rows

        rate = chains[0].context.rate
        compress_rows(audio, {row: c.coefficients(rate) for row, c in compressors.items()})
        return audio
    rows = audio.cpu().numpy()
    for row, compressor in compressors.items():
        rows[row] = compressor.start(chains[row].context).process(rows[row], last=True)
    return torch.from_numpy(rows).to(audio.device)


def _record_rows(audio: torch.Tensor, chains: Sequence[Chain]) -> torch.Tensor:
    as_tensors: list[int] = []
    on_cpu: list[int] = []
    for row, chain in enumerate(chains):
        has_tensor_form = all(isinstance(stage, Compressor) for stage in chain.stages)
        (as_tensors if has_tensor_form else on_cpu).append(row)
    if not on_cpu:
        return _record_as_tensors(audio, chains)
    if as_tensors:
        audio[as_tensors] = _record_as_tensors(audio[as_tensors], [chains[r] for r in as_tensors])
    audio[on_cpu] = _record_on_cpu(audio[on_cpu], [chains[row] for row in on_cpu])
    return audio


def _record_as_tensors(audio: torch.Tensor, chains: Sequence[Chain]) -> torch.Tensor:
    audio = _without_offsets(audio, chains[0].context.rate)
    return apply_stages(_convolve_rows(audio, [chain.response for chain in chains]), chains)


def _record_on_cpu(audio: torch.Tensor, chains: Sequence[Chain]) -> torch.Tensor:
    """The response runs here too: a codec or a gate would blow up another FFT's last bit."""
    clips = audio.cpu().numpy()
    recorded = np.empty_like(clips)

    def record(row: int) -> None:
        recorded[row] = chains[row].record(clips[row])

    is_long, for_threads = clips.shape[1] >= _LEAST_SAMPLES_FOR_THREADS, []
    for row, chain in enumerate(chains):
        if is_long and not any(stage.holds_gil for stage in chain.stages):
            for_threads.append(row)
        else:
            record(row)
    if for_threads:
        with parallel_map(record, for_threads, jobs=torch.get_num_threads()) as done:
            list(done)
    return torch.from_numpy(recorded).to(audio.device)


def _without_offsets(audio: torch.Tensor, rate: int) -> torch.Tensor:
    """Take out each row's constant offset, in place. Only rows that may have one visit the CPU."""
    head = audio[:, : CHUNK_SECONDS * rate]
    sounding = torch.count_nonzero(head, dim=1).clamp(min=1)
    mean = head.sum(dim=1) / sounding
    spread = (head.square().sum(dim=1) / sounding - mean.square()).clamp(min=0).sqrt()
    margin = 1.25  # these figures are close to those of `constant_offset`, but not the same
    for row in is_offset(margin * mean, 0, spread).nonzero().flatten().tolist():
        samples = audio[row].cpu().numpy()
        if offset := constant_offset(samples[: head.shape[1]]):
            audio[row] = torch.from_numpy(remove_offset(samples, offset))
    return audio


def _convolve_rows(audio: torch.Tensor, responses: Sequence[ImpulseResponse]) -> torch.Tensor:
    """Convolve each row by overlap-save, with its response's peak at lag zero."""
    lead = max(response.peak for response in responses)
    width = lead + max(len(response.taps) - response.peak for response in responses)
    taps = np.zeros((len(responses), width), np.float32)
    for row, response in zip(taps, responses, strict=True):
        row[lead - response.peak :][: len(response.taps)] = response.taps

    length = audio.shape[1]
    size = 1 << min(max(_BLOCK_PER_TAP * width, 1024), length + width).bit_length()
    hop = size - width + 1
    padded = torch.nn.functional.pad(audio, (width - 1 - lead, lead + -length % hop))
    spectra = torch.fft.rfft(padded.unfold(1, size, hop))
    spectra *= torch.fft.rfft(torch.from_numpy(taps).to(audio.device), size).unsqueeze(1)
    blocks: torch.Tensor = torch.fft.irfft(spectra, size)
    return blocks[..., width - 1 :].flatten(1)[:, :length].contiguous()


@cache
def _triton_works(hardware: torch.device) -> bool:
    """Try the kernel. Triton needs a C compiler, Python's headers and a writable cache to run."""
    if not find_spec("triton"):
        return False
    silence = torch.zeros((1, 1024), dtype=torch.float32, device=hardware)
    try:
        from devsim.augment.batch_kernel import compress_rows

        compress_rows(silence, {0: Compressor(-30, 3).coefficients(1000)})
    except Exception as error:  # each thing that it lacks raises another type
        log.warning("The compressor runs on the CPU, which is slower, as Triton failed: %s", error)
        return False
    return True


def _read(batch: torch.Tensor, example: int) -> Samples:
    return batch[example].detach().float().cpu().numpy()


def _check_batch(batch: torch.Tensor) -> None:
    if not (isinstance(batch, torch.Tensor) and batch.is_floating_point()):
        raise AudioError("The batch must be a floating-point tensor, with full scale at 1.")
    if batch.ndim not in (2, 3) or (batch.ndim == 3 and batch.shape[1] > MAX_CHANNELS):
        raise AudioError(
            f"The batch has shape {tuple(batch.shape)}; it must be (examples, samples), or "
            f"(examples, channels, samples) with up to {MAX_CHANNELS} channels."
        )
    if batch.requires_grad and torch.is_grad_enabled():
        raise AudioError(
            "The batch requires a gradient, and BatchDevice passes none. "
            "Put it before every trained layer, or detach the batch."
        )


def _each(values: Sequence[T] | None, batch: torch.Tensor, name: str) -> Sequence[T | None]:
    if values is None:
        return [None] * len(batch)
    if isinstance(values, str) or len(values) != len(batch):
        raise DevsimError(f"`{name}` must be a list of {len(batch)}, one for each example.")
    return list(plain(values))
