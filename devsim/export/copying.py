"""Reading a clip for a copy, and checking it on the way, so that damage is not passed on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from devsim.errors import DevsimError
from devsim.export.examples import Example
from devsim.files.checksum import Checksum

BLOCK_BYTES = 1 << 18  # stays in the L2 cache between the read, the checksum and the write


class _SummedFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.checksum = Checksum()

    def read(self, size: int = -1, /) -> bytes:
        block = self._file.read(size)
        self.checksum.update(block)
        return block


@contextmanager
def checked_audio(example: Example) -> Iterator[_SummedFile]:
    """Yield the clip's file to be read to its end, then compare it with its provenance."""
    with open(example.path, "rb") as file:
        summed = _SummedFile(file)
        yield summed
    if example.checksum and summed.checksum.hexdigest() != example.checksum:
        raise DevsimError(
            f"{example.path} differs from its checksum in provenance.csv. `devsim verify` lists "
            "all damaged files: delete them, and run the command that made the dataset again."
        )
