"""Random numbers that differ by process and epoch, and repeat for a seed.

A loader's workers get copies of a transform, often new ones in each epoch, so a plain generator
would repeat itself. Here each process that is started with a stream is numbered, and draws from
a branch of its own. Neither torch's seed nor any other global state has a part in it.
"""

import os
import sys
import weakref
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawArray
from typing import Any

from devsim.hashing import stable_hash

_streams: "weakref.WeakSet[Stream]" = weakref.WeakSet()


class Stream:
    """A seeded source of 64-bit numbers."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._branch: tuple[int, ...] = ()
        self._children = 0
        self._drawn = 0
        self._restarts_seen = 0
        self._own_clock(0, 0)
        _streams.add(self)

    def set_epoch(self, epoch: int) -> None:
        """Start an epoch's numbers from the beginning, here and in workers that are running."""
        restarts = self._clock[1] + 1
        if self._owner == os.getpid():
            self._clock[:] = epoch, restarts
        else:
            self._own_clock(epoch, restarts)  # the parent and its other children keep theirs
        self._children = 0

    def draw(self, key: object = None) -> int:
        """Return the next number, or with a ``key`` the one that it has all through this epoch."""
        epoch, restarts = self._clock
        if key is not None:
            return stable_hash("keyed draw", self.seed, epoch, key)
        if restarts != self._restarts_seen:
            self._restarts_seen, self._drawn = restarts, 0
        self._drawn += 1
        return stable_hash("draw", self.seed, epoch, _rank(), *self._branch, self._drawn)

    def __getstate__(self) -> dict[str, Any]:
        if get_spawning_popen() is None:  # a plain copy, which carries on where this one is
            return {**vars(self), "_clock": tuple(self._clock)}
        self._children += 1
        return {**vars(self), **self._as_newest_child()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["_clock"], tuple):
            self._own_clock(*state["_clock"])
        _streams.add(self)

    def _own_clock(self, epoch: int, restarts: int) -> None:
        # In shared memory, because persistent workers never get a second copy of the stream.
        self._clock: Any = RawArray("q", (epoch, restarts))
        self._owner = os.getpid()

    def _as_newest_child(self) -> dict[str, Any]:
        return {"_branch": (*self._branch, _rank(), self._children), "_children": 0, "_drawn": 0}


def _rank() -> int:
    """Return this process's rank in distributed training, without importing torch."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    return 0


def _count_child() -> None:
    for stream in _streams:
        stream._children += 1


def _branch_off() -> None:
    for stream in _streams:
        vars(stream).update(stream._as_newest_child())


if sys.platform != "win32":
    os.register_at_fork(before=_count_child, after_in_child=_branch_off)
