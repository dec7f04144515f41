"""Headroom, warnings and records for devices that have more than a compressor."""

import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile

import devsim
from devsim.stages.agc import Agc
from devsim.stages.codec import Codec
from devsim.stages.gain import Gain
from devsim.stages.noise import Noise
from devsim.stages.overload import Overload
from tests.builders import noise, write_clip, write_device

RATE = 8000


@pytest.fixture
def flat(tmp_path):
    return devsim.load_device(write_device(tmp_path / "flat", [[1]], compressor="", rate=RATE))


def test_clipping_on_purpose_gets_no_trim_and_a_codecs_overshoot_does(tmp_path, flat):
    write_clip(tmp_path / "s/x.wav", noise(0.5, RATE), RATE)
    hot = replace(flat, gain=Gain(30), overload=Overload())
    coded = replace(hot, name="coded", codec=Codec("aac"))
    summary = devsim.generate([hot, coded], source=tmp_path / "s", out=tmp_path / "o", rate=RATE)
    assert summary.recipe.trims_db.keys() == {"coded"}
    assert [device.clipped_samples for device in summary.devices.values()] == [0, 0]
    assert soundfile.read(tmp_path / "o/audio/x-flat.wav")[0].max() > 0.999
    assert "loud" not in summary.recipe.notes[0]


def test_an_agc_that_raises_quiet_clips_past_full_scale_gets_headroom(cli, tmp_path, flat):
    for n in range(8):
        write_clip(tmp_path / f"s/{n}.wav", noise(0.5, RATE, 0.1, n), RATE)
        clicks = noise(0.5, RATE, 0.002, n) + 0.1 * (np.arange(RATE // 2) % 1000 == 500)
        write_clip(tmp_path / f"s/quiet{n}.wav", clicks, RATE)
    folder = devsim.save_device(replace(flat, name="agc", agc=Agc()), tmp_path)
    command = ("generate", "--device", folder, "--source", tmp_path / "s", "--rate", RATE, "--out")
    result = cli(*command, tmp_path / "o")
    assert "agc by" in result.stdout
    assert "clipped on" not in result.stderr
    warning = cli(*command, tmp_path / "hot", "--no-headroom").stderr
    assert "lower `target_dbfs`" in warning
    assert "--gain-db" not in warning


def test_the_recipe_has_the_libraries_of_the_stages_that_have_any(source, out, flat, monkeypatch):
    def stored():
        return json.loads((out / "recipe.json").read_text()).get("libraries")

    options = {"source": source, "out": out, "rate": RATE}
    devsim.generate(flat, **options)
    assert stored() is None
    gsm = replace(flat, name="gsm", codec=Codec("gsm"))
    devsim.generate(gsm, **options)
    version = soundfile.__libsndfile_version__
    assert stored()["libsndfile"] == version
    monkeypatch.setattr(soundfile, "__libsndfile_version__", "99")
    devsim.generate(gsm, **options)
    assert stored()["libsndfile"] == version
    next(out.glob("audio/*-gsm.wav")).unlink()
    devsim.generate(gsm, **options)
    assert stored()["libsndfile"] == f"{version}, 99"


@pytest.mark.parametrize("stage", [Gain(0, spread_db=6), Noise(-40, spread_db=6)])
def test_a_clip_whose_location_changes_gets_that_locations_draws(tmp_path, flat, stage):
    write_clip(tmp_path / "s/site/x.wav", noise(0.1, RATE), RATE)
    device = replace(flat, **{stage.table: stage})
    devsim.apply(device, tmp_path / "s", tmp_path / "o")
    for out in ("o", "fresh"):
        devsim.apply(device, tmp_path / "s", tmp_path / out, location_pattern="site")
    assert (tmp_path / "o/site/x.wav").read_bytes() == (tmp_path / "fresh/site/x.wav").read_bytes()


def test_a_codec_that_overshoots_a_low_ceiling_gets_headroom(tmp_path, flat):
    write_clip(tmp_path / "s/x.wav", noise(0.5, RATE), RATE)
    hot = replace(flat, gain=Gain(40), overload=Overload(-3.2), codec=Codec("mp3", 16))
    summary = devsim.generate(hot, source=tmp_path / "s", out=tmp_path / "o", rate=RATE)
    assert summary.recipe.trims_db["flat"] < 0
    assert summary.devices["flat"].clipped_samples == 0
