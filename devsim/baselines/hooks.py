"""What a user's model, ``MODULE:NAME``, names: a ``Classifier`` or an ``Embedding``.

A hook's features are never cached. To notice a change in its code, a run stores the features of a
sweep, and the trained network's logits for one fixed input. A finished result is refused once they
have moved by over 1%, and by ``train`` and ``effect`` once the hook's own file has changed at all.
"""

import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from devsim.baselines.features import log_mel
from devsim.errors import DevsimError
from devsim.files.writing import file_checksum
from devsim.limits import check_range, check_rate
from devsim.signal.arrays import Samples

if TYPE_CHECKING:
    from torch import nn

_MAX_BATCH = 65_536


@dataclass(frozen=True)
class Classifier:
    """A network that is trained from scratch, as the paper's CNN is.

    ``network(bands, classes)`` returns a module that turns standardised features, shaped
    (batch, bands, frames), into logits, shaped (batch, classes). ``features(samples, sample_rate)``
    returns (bands, frames). Audio comes at ``sample_rate``, or else at the dataset's own rate.
    It is one clip at a time, as mono float32. Clips longer than ``block_frames`` are cut into
    blocks, of which a training step takes ``batch_size``.
    """

    network: Callable[[int, int], "nn.Module"]
    features: Callable[[Samples, int], Any] = log_mel
    sample_rate: int | None = None
    block_frames: int = 500
    batch_size: int = 16


@dataclass(frozen=True)
class Embedding:
    """A frozen embedding, on which the paper's 512/128 MLP is trained.

    ``embed(samples, sample_rate)`` returns (frames, values), or (values,) for the whole clip.
    ``weights`` are the arrays or tensors that ``model-size`` counts; None means unknown.
    """

    embed: Callable[[Samples, int], Any]
    sample_rate: int | None = None
    weights: Sequence[Any] | None = None
    batch_size: int = 64


def import_hook_module(spec: str) -> ModuleType:
    """Import the module of ``MODULE:NAME``, which may lie in the working folder."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    with blamed_on_hook(spec, "Its module must be in the working folder, or on PYTHONPATH."):
        return importlib.import_module(spec.partition(":")[0])


def load_hook(spec: str) -> tuple[Classifier | Embedding, str]:
    """Import ``MODULE:NAME``. Returns it, and a checksum of the module's file."""
    module, name = import_hook_module(spec), spec.partition(":")[2]
    hook = getattr(module, name, None)
    if not isinstance(hook, Classifier | Embedding):
        found = f"is a {type(hook).__name__}" if hasattr(module, name) else "does not exist"
        raise DevsimError(
            f"{spec} {found}. It must be a Classifier or an Embedding of devsim.baselines.hooks, "
            f"as in `{name} = Classifier(MyNetwork)`."
        )
    check_range(f"The batch_size of {spec}", hook.batch_size, 1, _MAX_BATCH)
    if isinstance(hook, Classifier):
        check_range(f"The block_frames of {spec}", hook.block_frames, 1, 1e8)
    if hook.sample_rate is not None:
        check_rate(hook.sample_rate, f"The sample_rate of {spec}")
    file = getattr(module, "__file__", None)
    return hook, file_checksum(Path(file)) if file else ""


@contextmanager
def blamed_on_hook(spec: str, remedy: str = "") -> Iterator[None]:
    """Turn an exception in a user's code into a message, with their last line that ran."""
    try:
        yield
    except DevsimError:
        raise
    except (Exception, SystemExit) as error:  # exit(0) in a model must not pass for success
        package = spec.partition(":")[0].partition(".")[0]
        places = [
            f" at {frame.f_code.co_filename}, line {line}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").partition(".")[0] == package
        ]
        raise DevsimError(
            f"The model {spec} failed{''.join(places[-1:])} with {type(error).__name__}: "
            f"{str(error).rstrip('.')}. {remedy}".rstrip()
        ) from error
