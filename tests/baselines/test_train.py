import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import devsim
from devsim.baselines import extraction, trainer
from devsim.baselines.features import log_mel
from devsim.baselines.linear import fit_linear, predict_linear
from devsim.baselines.networks import Cnn, KerasBatchNorm, weights_of
from devsim.baselines.run import open_run
from devsim.baselines.trainer import System
from devsim.files.tables import read_table
from tests.baselines.tones import CLASSES, RATE, band_noise, files_of, filtering, write_tones


@pytest.fixture
def copy(tones, tmp_path):
    return shutil.copytree(tones, tmp_path / "copy")


@pytest.mark.parametrize("name", ["cnn_run", "linear_run"])
def test_a_model_learns_and_takes_any_length_rate_and_channels(name, request, tmp_path):
    run, rng, paths = request.getfixturevalue(name), np.random.default_rng(1), []
    for label, seconds, rate in zip(CLASSES, (0.25, 1.3, 0.3), (RATE, RATE, 44_100), strict=True):
        samples = soxr.resample(band_noise(CLASSES[label], rng, seconds), RATE, rate)
        paths.append(tmp_path / f"{label}.flac")
        soundfile.write(paths[-1], np.stack([samples, samples], axis=1), rate)
    probabilities = run.predict(paths)
    assert [run.classes[best] for best in probabilities.argmax(axis=1)] == list(CLASSES)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_a_run_remembers_its_locations_devices_and_level(cnn_run):
    run = open_run(cnn_run.folder)
    assert set(run.locations) == {f"{label}_{place}" for label in CLASSES for place in range(2, 6)}
    assert (run.devices, run.fold, run.clips) == ({"a": None}, 1, 24)
    assert run.level_dbfs == pytest.approx(-26, abs=1.5)


def test_the_kept_weights_are_those_of_the_best_epoch_after_the_first_quarter(
    tones, tmp_path, monkeypatch
):
    accuracies, weights = iter([0.9, 0.9, 0.4, 0.7, 0.5, 0.7, 0.6, 0.6]), []
    monkeypatch.setattr(
        trainer._Trainer,
        "_validation_accuracy",
        lambda self: weights.append(weights_of(self.system)) or next(accuracies),
    )
    run = devsim.train(tones, out=tmp_path, epochs=8)
    assert (run.kept_epoch, run.validation_accuracy) == (4, 0.7)
    np.testing.assert_equal(run.stored_weights("float32"), weights[3])
    history = read_table(tmp_path / "history.csv", ["epoch"])
    assert history.column("validation_accuracy")[2:4] == ["0.400000", "0.700000"]


def test_validation_clips_are_never_trained_on(tones, tmp_path, monkeypatch):
    batches, forward = {True: set(), False: set()}, System.forward
    monkeypatch.setattr(
        System,
        "forward",
        lambda self, blocks: (
            batches[self.training].update(b.tobytes() for b in blocks if b.any())
            or forward(self, blocks)
        ),
    )
    devsim.train(tones, out=tmp_path, epochs=2)
    assert (len(batches[True]), len(batches[False])) == (18, 6)
    assert batches[True].isdisjoint(batches[False])


def test_features_are_standardised_on_the_train_list_alone(cnn_run, tones):
    paths = [tones / clip.filename for clip in devsim.open_dataset(tones).sides().train]
    frames = np.hstack([log_mel(*soundfile.read(path)) for path in paths]).astype(float)
    weights = cnn_run.stored_weights("float32")
    np.testing.assert_allclose(weights["mean"], frames.mean(axis=1), rtol=1e-5)
    np.testing.assert_allclose(weights["deviation"], frames.std(axis=1, ddof=1), rtol=1e-5)


def test_the_cnn_computes_the_papers_layers_in_the_papers_order():
    torch.manual_seed(0)
    network, layers = Cnn(40, 3).eval(), torch.nn.functional
    for norm in (network.first[1], network.second[1]):
        torch.nn.init.normal_(norm.weight)
    features = torch.randn(2, 40, 500)
    maps = layers.max_pool2d(network.first[:2](features[:, None]).relu(), 5)
    maps = layers.max_pool2d(network.second(maps).relu(), (4, 100))
    expected = network.head[-1](network.head[4](maps.flatten(1)).relu())
    torch.testing.assert_close(network(features), expected)


def test_batch_norm_statistics_are_right_from_the_first_steps():
    norm = KerasBatchNorm(1)
    for step, value in enumerate([10.0, 20.0], 1):
        norm.set_step(step)
        norm(torch.full((2, 1, 2, 2), value))
    assert float(norm.running_mean) == pytest.approx((0.99 * 10 + 20) / 1.99)


@pytest.mark.parametrize("classes", [2, 4])
def test_linear_is_scikit_learns_model_and_copies_do_not_change_it(classes):
    labels = np.arange(60) % classes
    rows = np.random.default_rng(0).normal(size=(60, 8)) * np.arange(1, 9) + labels[:, None]
    expected = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, labels)
    weights = fit_linear(np.tile(rows, (3, 1)), np.tile(labels, 3), 1 / 3)
    np.testing.assert_allclose(
        predict_linear(weights, rows), expected.predict_proba(rows), atol=1e-4
    )


def test_a_seed_fixes_the_weights_and_leaves_the_callers_random_state(tones, tmp_path):
    state = torch.get_rng_state()
    first, again, other = (
        files_of(devsim.train(tones, out=tmp_path / str(n), epochs=2, seed=seed, jobs=n).folder)
        for n, seed in enumerate([0, 0, 1], 1)
    )
    assert first == again
    assert first["weights-float32.safetensors"] != other["weights-float32.safetensors"]
    assert torch.equal(state, torch.get_rng_state())


def test_features_are_cached_by_content_not_by_name(linear_run, copy, tmp_path, monkeypatch):
    soundfile.write(copy / "audio/low_5_0.wav", band_noise(350, np.random.default_rng(9)), RATE)
    decoded, read_clip = [], extraction.read_clip
    monkeypatch.setattr(
        extraction,
        "read_clip",
        lambda path, *how: decoded.append(path.name) or read_clip(path, *how),
    )
    devsim.train(copy, model="linear", out=tmp_path / "run")
    assert decoded == ["low_5_0.wav"]


def test_devices_on_the_fly_change_the_model_repeatably_and_are_remembered(
    tones, linear_run, tmp_path, cli
):
    half = filtering("half", 0.5)
    devsim.save_device(half, tmp_path)
    for jobs in (1, 3):
        options = ("--device", tmp_path / "half", "--probability", 0.75, "--jobs", jobs)
        cli("train", tones, "--model", "linear", *options, "--out", tmp_path / str(jobs))
    assert files_of(tmp_path / "1") == files_of(tmp_path / "3")
    run = open_run(tmp_path / "1")
    assert run.devices == {"a": None, "half": half.fingerprint}
    mean, plain = (r.stored_weights("float32")["mean"][:40] for r in (run, linear_run))
    np.testing.assert_allclose(mean - plain, 0.75 * np.log(0.5), atol=0.05)


def test_a_location_on_both_sides_is_left_out_and_many_are_refused(copy, tmp_path, cli):
    meta = copy / "meta.csv"
    meta.write_text(meta.read_text().replace("\tlow_0\t", "\tlow_5\t"))
    run = devsim.train(copy, model="linear", out=tmp_path / "few")
    assert (run.clips, "low_5" in run.locations) == (22, False)
    assert run.notes[0].startswith("2 train clip(s)")
    meta.write_text(re.sub(r"\t(low|high)_\d\t", "\tlow_5\t", meta.read_text()))
    assert "location low_5" in cli("train", copy, "--out", tmp_path / "run", ok=False).output
    assert not (tmp_path / "run").exists()


def test_every_unusable_clip_is_named_and_a_rerun_completes(copy, tones, tmp_path, cli):
    (copy / "audio/low_3_0.wav").unlink()
    (copy / "audio/high_4_1.wav").write_text("not audio")
    soundfile.write(copy / "audio/low_5_1.wav", np.zeros(601_000), 1000)
    arguments = ("train", copy, "--model", "linear", "--out", tmp_path / "run")
    output = cli(*arguments, ok=False).output
    for part in ("low_3_0.wav does not exist", "high_4_1.wav is corrupt", "low_5_1.wav lasts"):
        assert part in output
    shutil.copytree(tones, copy, dirs_exist_ok=True)
    cli(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "resnet"], "give cnn, openl3, linear, keyword or MODULE:NAME"),
        (["--fold", 2], "has no fold 2"),
        (["--epochs", 0], "--epochs is 0"),
        (["--validation", "nan"], "--validation is nan"),
        (["--device", "S1", "--probability", 2], "--probability is 2"),
        (["--openl3-weights", "file"], "Add --model openl3"),
        (["--jobs", 0], "--jobs is 0"),
    ],
)
def test_a_bad_option_is_named(options, message, tones, tmp_path, cli):
    assert message in cli("train", tones, *options, "--out", tmp_path, ok=False).output


def test_one_class_is_refused(tmp_path, cli):
    dataset = write_tones(tmp_path / "one", classes={"low": 300})
    assert "1 class" in cli("train", dataset, "--out", tmp_path / "run", ok=False).output


def test_a_run_from_a_newer_format_or_with_damage_gets_a_message(linear_run, tmp_path, cli):
    folder = shutil.copytree(linear_run.folder, tmp_path / "run")
    record = json.loads((folder / "run.json").read_text())
    (folder / "weights-int8.safetensors").write_bytes(b"cut")
    assert "weights-int8.safetensors is damaged" in cli("model-size", folder, ok=False).output
    for change, message in [({"format": 2}, "Upgrade"), ({"result": {"a": 1}}, "is damaged")]:
        (folder / "run.json").write_text(json.dumps(record | change))
        assert message in cli("model-size", folder, ok=False).output


def test_without_torch_the_quick_model_works_and_networks_say_how_to_install_it(tones, tmp_path):
    script = f"""
import sys
class NoTorch:
    def __init__(self, finder): self.finder = finder
    def find_spec(self, name, *rest):
        return None if name == "torch" else self.finder.find_spec(name, *rest)
    def __getattr__(self, name): return getattr(self.finder, name)
sys.meta_path[:] = map(NoTorch, sys.meta_path)
import devsim
tones = {str(tones)!r}
devsim.train(tones, model="linear", out="run")
assert devsim.evaluate(tones, run="run").accuracy == 1 and devsim.model_size("run")
devsim.effect(tones, devices="S1", test_devices="S2", out="effect")
devsim.train(tones, model="cnn", out="cnn")
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stderr.strip().endswith('pip install "audio-devsim[train]"'), result.stderr
    assert (tmp_path / "effect/effect.png").is_file()
