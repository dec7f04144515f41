"""The signal chain on a (clips, samples) tensor, with a response and compressor for each clip."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec

import numpy as np
import torch

from devsim.signal.compressor import Coefficients
from devsim.signal.response import ImpulseResponse

_BLOCK_PER_TAP = 4


def convolve_rows(audio: torch.Tensor, responses: Sequence[ImpulseResponse]) -> torch.Tensor:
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


def compressed_rows(audio: torch.Tensor, compressors: Mapping[int, Coefficients]) -> torch.Tensor:
    """Return the audio with those rows compressed. The argument may be overwritten."""
    if not compressors:
        return audio
    if audio.is_cuda and find_spec("triton"):
        from devsim.augment.batch_kernel import compress_rows

        compress_rows(audio, compressors)
        return audio

    from devsim.signal.dynamics import compress, settled_state

    on_cpu = audio.cpu()
    for row, compressor in compressors.items():
        samples = on_cpu[row].numpy()
        compress(samples, compressor, settled_state(samples, compressor))
    return on_cpu.to(audio.device)
