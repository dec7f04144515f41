"""The compiler has no say in the kernels' rounding."""

import os
import subprocess
import sys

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
