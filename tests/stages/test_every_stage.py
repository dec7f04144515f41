"""The rules for time, chance, level and memory, which every stage keeps."""

import os
import subprocess
import sys
import tracemalloc
from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devsim.errors import DevsimError
from devsim.stages.agc import Agc
from devsim.stages.codec import CODECS, Codec
from devsim.stages.gain import Gain
from devsim.stages.gate import Gate
from devsim.stages.noise import Noise
from devsim.stages.overload import Overload
from devsim.stages.suppressor import Suppressor
from tests.stages.running import context, level_db, run, white

EXACT = [
    Gain(-3, 4),
    Noise(-60, (100, 4000), (10, 0), hum_dbfs=-70),
    Overload(-12, 6),
    Suppressor(),
    Gate(),
    Gate(-30, depth_db=20, below_peak_db=15),
    Gate(cut_percent=100, cut_ms=40),
    Agc(),
]
CODED = [Codec(name) for name in CODECS] + [Codec("opus", 12), Codec("opus", 16)]
LOSSY = [Codec("opus", 16, loss_percent=20), Codec("sbc", loss_percent=20, packet_ms=60)]


def each(stages):
    return pytest.mark.parametrize("stage", stages, ids=lambda stage: stage.describe())


def bursts(seconds, rate):
    """Noise whose level jumps between -70 and -20 dBFS."""
    steps_db = np.random.default_rng(1).uniform(-44, 6, int(seconds * 5) + 1)
    return (
        white(seconds, rate)
        * np.float32(10 ** (steps_db / 20)).repeat(rate // 5)[: int(seconds * rate)]
    )


@each(EXACT + CODED)
@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_a_click_stays_on_its_sample_also_at_the_end_of_a_chunk(stage, rate):
    cut = 6 * rate + 13
    clicks = {rate // 3: 0.8, rate + 7: -0.8, cut - 1: 0.8, cut + rate // 2: 0.8}
    samples = np.zeros(7 * rate, np.float32)
    samples[list(clicks)] = list(clicks.values())
    output = run(stage, samples, rate, [cut, cut + rate // 2])
    # Coding noise can move the top of a pulse by up to one of the codec's own samples.
    noisy = stage.table == "codec" and stage.name in ("g722", "gsm", "opus")
    slack = -(-rate // min(stage.operating_point[1], 16_000)) if noisy else 0
    for position in clicks:
        assert abs(np.abs(output[position - 2000 : position + 2000]).argmax() - 2000) <= slack


@each(EXACT + CODED)
@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_steady_noise_is_not_delayed_and_opens_at_its_later_level(stage, rate):
    samples = white(2, rate)
    output = run(stage, samples, rate)
    lags = range(-8, 9)
    assert max(lags, key=lambda lag: np.dot(np.roll(samples, lag), output)) == 0
    assert level_db(output[: rate // 20]) == pytest.approx(level_db(output[rate:]), abs=1.5)


@each(EXACT + CODED + LOSSY)
@settings(max_examples=3)
@given(st.sampled_from([16_000, 22_050]), st.lists(st.floats(6, 9), min_size=1, max_size=5))
def test_chunks_change_no_byte(stage, rate, seconds):
    samples = bursts(9, rate)
    cuts = sorted(int(second * rate) for second in seconds)
    chunked = run(stage, samples, rate, [*cuts, cuts[-1], cuts[-1] + 1])
    assert chunked.tobytes() == run(stage, samples, rate).tobytes()


@each(EXACT + CODED + LOSSY)
@pytest.mark.parametrize("rate", [1000, 8000, 44_100, 96_000])
def test_the_shortest_clips_keep_their_length(stage, rate):
    for length in (0, 1, 2, rate // 100, rate // 100 + 1, 1023):
        output = run(stage, white(2, rate)[:length], rate)
        assert (output.shape, output.dtype) == ((length,), np.float32)
        assert np.isfinite(output).all()


@each([stage for stage in EXACT + CODED + LOSSY if stage.table != "noise"])
def test_silence_stays_silence(stage):
    output = run(stage, np.zeros(16_000), 16_000)
    # GSM and A-law have no code for zero, and others idle on their last bit.
    assert np.abs(output).max() <= (1e-3 if stage.table == "codec" else 0)


@each(EXACT + CODED)
def test_samples_far_over_range_stay_finite(stage):
    assert np.isfinite(run(stage, white(0.5, 16_000, level_dbfs=110), 16_000)).all()


@each(EXACT + CODED)
@pytest.mark.parametrize("octaves", [-7, 3])
def test_a_shifted_stage_does_the_same_to_a_corpus_at_another_level(stage, octaves):
    samples, scale = bursts(2, 16_000), 2.0**octaves
    expected = run(stage, samples, 16_000)
    output = run(stage.shifted(20 * np.log10(scale)), samples * scale, 16_000) / scale
    assert level_db(output - expected) < level_db(expected) - 100


@each([*EXACT, Codec("gsm"), Codec("mp3", 16, loss_percent=5), Codec("opus", 20)])
def test_memory_does_not_grow_with_the_clip(stage):
    processor, chunk, used = stage.start(context(8000)), white(8.192, 8000), []
    tracemalloc.start()
    for _ in range(12):
        processor.process(chunk.copy(), False)
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(used[6:]) < max(used[:6]) + 20_000


@each(EXACT + LOSSY)
def test_every_number_is_checked_and_the_error_names_its_key(stage):
    keys = {field.name: getattr(stage, field.name) for field in fields(stage)}
    for key in keys:
        for wrong in (float("nan"), 1e9, -1e9, "loud", True):
            with pytest.raises(DevsimError, match=rf"`{key}` in \[{stage.table}\]"):
                type(stage)(**keys | {key: wrong})


def test_whole_numbers_and_lists_give_an_equal_stage():
    assert repr(Noise(-60, [100], [0])) == repr(Noise(-60.0, (100.0,), (0.0,)))


SCRIPT = """
import hashlib
from tests.stages.test_every_stage import EXACT, bursts, run
print([hashlib.sha256(run(stage, bursts(2, 16000), 16000)).hexdigest() for stage in EXACT])
"""


def test_code_for_another_processor_gives_the_same_bits(tmp_path, pytestconfig):
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command, root = [sys.executable, "-c", SCRIPT], pytestconfig.rootpath
    printed = [
        subprocess.check_output(command, env=os.environ | e, cwd=root) for e in ({}, generic)
    ]
    assert printed[0] == printed[1]
