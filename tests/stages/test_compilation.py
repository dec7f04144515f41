"""The compiler has no say in the kernels' rounding, and is not loaded once they are compiled."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import hashlib, numpy, devsim
from devsim.stages.compressor import Compressing
rows = numpy.random.default_rng(0).normal(0, 0.1, (3, 20_000)).astype("float32")
c = devsim.Compressor(-30, 3, 6, 5, 120, 4).coefficients(44100)
work = [(Compressing(c), row) for row in rows]
Compressing.together(work[:1])
Compressing.together(work[1:])
print([processor.statistics() for processor, _ in work], hashlib.sha256(rows).hexdigest())
"""


def test_code_for_another_processor_gives_the_same_bits(tmp_path):
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    printed = [
        subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | extra)
        for extra in ({}, generic)
    ]
    assert printed[0] == printed[1]


def test_compiled_kernels_load_without_the_compilers_imports():
    script = f"{SCRIPT}import sys; print('scipy.linalg' in sys.modules)"
    runs = [subprocess.check_output([sys.executable, "-c", script]).split(b"\n") for _ in range(2)]
    assert runs[1][:2] == [runs[0][0], b"False"]


@pytest.mark.parametrize("extension", ["nbc", "nbi"])
def test_a_cache_that_was_cut_short_is_made_again(tmp_path, extension):
    script = (
        "import numpy; from devsim.signal import pcm\nprint(pcm.as_stored(numpy.ones(1, 'f4'), -6))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    whole = subprocess.check_output([sys.executable, "-c", script], env=environment)
    cached = list(tmp_path.rglob(f"*.{extension}"))
    for path in cached:
        path.write_bytes(b"")
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == whole
    assert cached
    assert all(path.stat().st_size for path in cached)
