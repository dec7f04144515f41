"""Compressors work four at a time, across devices and clips, and none notices the others."""

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import devsim
from devsim.errors import AudioError
from devsim.files.audio_writer import WavWriter
from devsim.stages.compressor import LANES, Compressing, Compressor
from tests import reference
from tests.builders import noise, snapshot, write_clip

RATE = 8000

compressors = st.builds(
    Compressor,
    threshold_db=st.floats(-60, 0),
    ratio=st.floats(1, 20),
    knee_db=st.floats(0, 12),
    attack_ms=st.sampled_from([0, 1, 300]),
    release_ms=st.sampled_from([0, 0.5, 120]),
    makeup_db=st.floats(-6, 6),
)
lengths = st.sampled_from([0, 1, 1999, 2048, 5000, 5000, 5000, 9000])


@given(st.lists(st.tuples(compressors, lengths, st.booleans()), min_size=1, max_size=LANES))
def test_lanes_give_the_bits_and_figures_of_each_compressor_alone(lanes):
    def ready():
        work = []
        for seed, (compressor, length, begun) in enumerate(lanes):
            processor = Compressing(compressor.coefficients(RATE))
            if begun:
                processor.process(noise(0.3, RATE, 0.5).astype("f4"), last=False)
            samples = noise(2, RATE, 0.2, seed)[:length].astype("f4")
            samples[3000:4500] = 0
            work.append((processor, samples))
        return work

    alone, together = ready(), ready()
    for processor, samples in alone:
        processor.process(samples, last=True)
    Compressing.together(together)
    for (first, expected), (second, actual) in zip(alone, together, strict=True):
        assert actual.tobytes() == expected.tobytes()
        assert second.statistics() == first.statistics()


def test_four_lanes_agree_with_the_float64_reference():
    settings = [Compressor(-40 + 5 * n, 2 + n, 6, 1 + 90 * n, 200 - 50 * n, 3) for n in range(4)]
    clips = [noise(1, RATE, 0.2, seed).astype("f4") for seed in range(4)]
    work = [
        (Compressing(s.coefficients(RATE)), x.copy()) for s, x in zip(settings, clips, strict=True)
    ]
    Compressing.together(work)
    for own, clip, (_, actual) in zip(settings, clips, work, strict=True):
        expected = reference.record(clip, RATE, np.ones(1), own)
        assert reference.snr_db(expected, actual) > 100


@pytest.fixture
def mixed_lengths(tmp_path):
    for number in range(48):
        seconds = 13 if number % 16 == 5 else (0.3, 0.3, 0.7)[number % 3]
        write_clip(tmp_path / f"in/c{number}.wav", noise(seconds, RATE, seed=number), RATE)
    return tmp_path / "in"


def test_a_file_is_the_same_whichever_clips_and_devices_share_its_lanes(mixed_lengths, tmp_path):
    options = {"source": mixed_lengths, "rate": RATE, "jobs": 1}
    devsim.generate("S2", out=tmp_path / "one", **options)
    devsim.generate("A,S1-S5,laptop", out=tmp_path / "many", **options)
    one, many = (snapshot(tmp_path / name / "audio") for name in ("one", "many"))
    assert len(one) == 48
    assert one.items() <= many.items()
    level_dbfs = devsim.open_dataset(tmp_path / "one").recipe.level_dbfs
    for number in (4, 5, 6):
        clip = soundfile.read(mixed_lengths / f"c{number}.wav", dtype="float32")[0]
        alone = devsim.load_device("S2").record(
            clip, RATE, location=f"c{number}", level_dbfs=level_dbfs
        )
        stored = soundfile.read(tmp_path / f"one/audio/c{number}-s2.wav")[0]
        np.testing.assert_allclose(stored, alone, atol=2**-23)


def test_a_file_that_cannot_be_written_fails_alone(mixed_lengths, out, monkeypatch):
    def refuse_the_middling(self, size):
        if self.frames == round(0.7 * RATE):
            raise AudioError("too large")

    monkeypatch.setattr(WavWriter, "_check_size", refuse_the_middling)
    summary = devsim.generate("S2", source=mixed_lengths, rate=RATE, jobs=1, out=out)
    refused = {f"c{number}" for number in range(2, 48, 3) if number != 5}
    assert {message.rpartition("/")[2] for message in summary.failures} == {
        f"{name}.wav: too large" for name in refused
    }
    assert len(list(out.glob("audio/*"))) == 48 - len(refused)
