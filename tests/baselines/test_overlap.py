"""A run is never scored on its own training audio, and other audio is never taken for it."""

import shutil

import numpy as np
import pytest
import soundfile

import devsim
from tests.baselines.tones import CLASSES, RATE, band_noise, write_list, write_tones


def write_plain(folder, seed, name="{label}_{place}_{take}"):
    """Class folders, with no lists."""
    rng = np.random.default_rng(seed)
    for label, centre_hz in CLASSES.items():
        (folder / label).mkdir(parents=True)
        for place, take in np.ndindex(8, 2):
            stem = name.format(label=label, place=place, take=take)
            soundfile.write(folder / label / f"{stem}.wav", band_noise(centre_hz, rng), RATE)
    return folder


def trained_on(source, pattern):
    dev = source.with_name("dev")
    devsim.build("dev", source=source, location_pattern=pattern, out=dev, rate=RATE)
    return devsim.train(dev, model="linear", out=source.with_name("run")).folder


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("{label}_{place}_{take}", r"/(\w+_\d)_"), ("{place}{take}", r"(\w+/\d)")],
)
def test_training_recordings_are_refused_however_locations_are_spelt(name, pattern, tmp_path):
    source = write_plain(tmp_path / "plain", 0, name)
    run = trained_on(source, pattern)
    devsim.generate("S7", source=source, out=tmp_path / "s7", segment_seconds=0.1)
    for dataset in (source, tmp_path / "s7"):
        with pytest.raises(devsim.DevsimError, match="spelt differently"):
            devsim.evaluate(dataset, run=run)
    assert devsim.evaluate(tmp_path / "dev", run=run).groups["seen"].accuracy > 0.8


def test_another_corpus_with_the_same_numbered_names_is_scored(tmp_path):
    first, other = (write_plain(tmp_path / f"c{seed}", seed, "{place}{take}") for seed in (0, 1))
    assert devsim.evaluate(other, run=trained_on(first, r"(\w+/\d)")).accuracy > 0.8


def test_a_renamed_copy_of_a_training_clip_is_refused(linear_run, tones, tmp_path):
    other = write_plain(tmp_path / "other", 1, "new{place}{take}")
    shutil.copy(tones / "audio/low_5_0.wav", other / "low/copy.wav")
    with pytest.raises(devsim.DevsimError, match=r"1 test clip.*byte for byte.*low/copy"):
        devsim.evaluate(other, run=linear_run.folder)


def test_a_corpuss_own_duplicates_get_a_note_and_silence_does_not_count(tmp_path):
    audio = write_tones(tmp_path / "tones") / "audio"
    shutil.copy(audio / "low_5_0.wav", audio / "low_0_0.wav")
    other = write_plain(tmp_path / "other", 1, "new{place}{take}")
    for path in (audio / "high_5_0.wav", audio / "high_0_0.wav", other / "low/silent.wav"):
        soundfile.write(path, np.zeros(4800), RATE)
    run = devsim.train(audio.parent, model="linear", out=tmp_path / "run").folder
    assert "1 test clip(s) are byte" in " ".join(devsim.evaluate(audio.parent, run=run).notes)
    assert "byte" not in " ".join(devsim.evaluate(other, run=run).notes)


def test_one_base_name_in_two_folders_is_two_clips(tmp_path):
    for seed, side in enumerate(["train", "test"]):
        write_plain(tmp_path / "tree" / side, seed)
    run = devsim.train(tmp_path / "tree", model="linear", out=tmp_path / "run").folder
    assert devsim.evaluate(tmp_path / "tree", run=run).accuracy > 0.8


@pytest.fixture
def with_fold(tones, tmp_path):
    """``with_fold(side_of)`` copies the tones, with a side, or None, for each (place, take)."""

    def make(side_of):
        copy = shutil.copytree(tones, tmp_path / "copy")
        for side in ("train", "evaluate"):
            rows = [
                (f"audio/{label}_{place}_{take}.wav", label)
                for label in CLASSES
                for place, take in np.ndindex(6, 2)
                if side_of(place, take) == side
            ]
            write_list(
                copy / f"evaluation_setup/fold1_{side}.csv", ("filename", "scene_label"), rows
            )
        return copy

    return make


def test_effect_counts_the_clips_that_it_moves_or_adds(with_fold, tmp_path):
    source = with_fold(lambda *clip: {(0, 0): "evaluate", (5, 0): None}.get(clip, "train"))
    result = devsim.effect(source, devices="S1", test_devices="S2", out=tmp_path / "out")
    notes = " ".join(result.notes)
    assert "tested instead: 3 in fold 1" in notes
    assert "3 trained on and 0 tested in fold 1" in notes
    assert result.conditions["A + 1 device"].verdict == "too few locations to tell"
    assert "no clear effect" not in " ".join(result.summary())


def test_effect_and_export_name_a_fold_that_leaks_everywhere(with_fold, tmp_path, cli):
    source = with_fold(lambda _, take: ("train", "evaluate")[take])
    output = cli("effect", "--source", source, "--out", tmp_path / "out", ok=False).output
    assert "leaks: 18 train clips are at test locations" in output
    assert (
        "18 leak(s)" in cli("export", source, "--format", "lhotse", "--out", tmp_path / "x").stderr
    )


def test_a_test_set_is_not_trained_on(with_fold, tmp_path):
    with pytest.raises(devsim.DevsimError, match="no train list, as a blind"):
        devsim.train(with_fold(lambda *_: "evaluate"), model="linear", out=tmp_path / "run")
