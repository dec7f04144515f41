"""File checksums: XXH128 in hex, as ``xxhsum -H2`` prints it.

They guard against damage, not forgery. SHA-256 would add a third to the time of rendering.
"""

import hashlib
from pathlib import Path

import xxhash

Checksum = xxhash.xxh3_128


def file_checksum(path: Path) -> str:
    """Return the checksum of a file's bytes."""
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, Checksum).hexdigest()
