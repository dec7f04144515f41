import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import devsim
from devsim.baselines.networks import Cnn, Mlp, counted_parameters, weights_of
from devsim.baselines.openl3 import OpenL3
from devsim.baselines.weights import (
    Count,
    ModelSize,
    count,
    dequantize,
    format_size,
    quantize,
    write_weights,
)


def trained_count(*networks):
    """Training leaves no parameter at zero."""
    return count(
        np.ones_like(weights_of(n)[name]) for n in networks for name in counted_parameters(n)
    )


def test_the_papers_three_sizes_come_out_of_the_networks():
    cnn, embedding, head = Cnn(40, 3), OpenL3(), Mlp(512, 3)
    assert trained_count(cnn).parameters == 115_219
    sizes = [trained_count(*parts).bytes for parts in ([cnn], [embedding], [embedding, head])]
    assert list(map(format_size, sizes)) == ["450.1 KB", "17.87 MB", "19.12 MB"]


def test_the_command_gives_each_precisions_size_and_accuracy(cnn_run, tones, cli):
    sizes = json.loads(cli("model-size", cnn_run.folder, "--json").stdout)
    assert {size["parameters"] for size in sizes.values()} == {115_219}
    assert sizes["float32"]["bytes"] == 4 * sizes["float32"]["nonzero"]
    assert sizes["float16"]["bytes"] == 2 * sizes["float16"]["nonzero"]
    biases = 32 + 64 + 100 + 3  # they keep four bytes, and each has a scale of four more
    assert sizes["int8"]["bytes"] == pytest.approx(sizes["int8"]["nonzero"] + 7 * biases, abs=60)
    assert all(size["within_limit"] and size["accuracy"] == 1 for size in sizes.values())
    paths = sorted((tones / "audio").glob("*_0_0.wav"))
    exact, *narrow = (np.log(cnn_run.predict(paths, weights=name)) for name in sizes)
    errors = [np.abs(logs - exact).max() for logs in narrow]
    assert 0 < errors[0] < errors[1] < 0.5


def test_zeros_are_free_and_their_cost_in_accuracy_shows(linear_run, tmp_path, cli):
    folder = shutil.copytree(linear_run.folder, tmp_path / "run")
    weights = linear_run.stored_weights("float16")
    weights["linear.weight"] = np.zeros_like(weights["linear.weight"])
    write_weights(folder / "weights-float16.safetensors", weights)
    assert devsim.model_size(folder)["float16"].total == Count(243, 3, 6)
    accuracies = [size.accuracy for size in devsim.model_size(folder).values()]
    assert accuracies == pytest.approx([1, 1 / 3, 1])
    assert "-66.7 points" in cli("model-size", folder).stdout


def test_sizes_are_given_when_the_dataset_is_gone(tones, tmp_path, cli):
    dataset = shutil.copytree(tones, tmp_path / "copy")
    run = devsim.train(dataset, model="linear", out=tmp_path / "run").folder
    shutil.rmtree(dataset)
    result = cli("model-size", run)
    assert "972 B" in result.stdout
    assert "Accuracy was not measured" in result.stderr
    assert "100.0%" in cli("model-size", run, "--dataset", tones).stdout


@pytest.mark.parametrize(
    ("classifier", "embedding", "within"),
    [(512_000, 0, True), (512_000, 1, False), (10, None, None), (512_001, None, False)],
)
def test_the_limit_is_512000_bytes_with_the_embedding(classifier, embedding, within):
    embedding_count = None if embedding is None else Count(1, 1, embedding)
    assert ModelSize(Count(1, 1, classifier), embedding_count).within_limit is within


@given(
    arrays(np.float32, array_shapes(min_dims=2, max_dims=4), elements=st.integers(-(10**6), 10**6))
)
def test_int8_errs_by_half_a_step_of_each_output_and_float16_stays_finite(values):
    stored = quantize({"w": values}, ["w"], "int8")
    steps = np.abs(values).reshape(len(values), -1).max(axis=1, keepdims=True) / 127
    errors = np.abs(dequantize(stored)["w"] - values).reshape(len(values), -1)
    assert stored["w"].dtype == np.int8
    assert (errors <= 0.5001 * steps).all()
    assert np.isfinite(dequantize(quantize({"w": values}, ["w"], "float16"))["w"]).all()


def test_without_torch_the_sizes_come_with_its_remedy_alone(cnn_run, cli, monkeypatch):
    monkeypatch.setattr("devsim.errors.find_spec", lambda name: None)
    result = cli("model-size", cnn_run.folder)
    assert "within" in result.stdout
    assert result.stderr.strip().endswith('pip install "audio-devsim[train]"')
