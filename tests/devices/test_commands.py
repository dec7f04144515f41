"""``devices list``, ``show``, ``new`` and ``regenerate``, and the plots."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import signal

import devsim
from devsim.devices.lookup import BANK, PRESETS, STAND_INS
from devsim.devices.plots import draw_compressor, draw_responses
from devsim.devices.summary import band_edges_hz, describe

PNG = b"\x89PNG"


def first_column(table):
    return [line.split()[0] for line in table.splitlines()[2:]]


@pytest.mark.parametrize("command", ["list", "show", "new", "regenerate"])
def test_help_has_an_example(cli, command):
    assert f"Example:\n    devsim devices {command}" in cli("devices", command, "--help").stdout


def test_list_has_a_row_for_each_built_in_device(cli):
    assert first_column(cli("devices", "list").stdout) == [*BANK, *STAND_INS, *PRESETS]


def test_new_writes_folders_that_list_and_load(cli, tmp_path):
    printed = cli("devices", "new", "--count", 3, "--seed", 5, "--out", tmp_path).stdout
    assert first_column(printed) == ["n5_1", "n5_2", "n5_3"]
    assert cli("devices", "list", tmp_path).stdout == printed
    loaded, wanted = devsim.load_devices(tmp_path), devsim.new_devices(3, 5)
    assert [d.fingerprint for d in loaded] == [d.fingerprint for d in wanted]


def test_new_adds_to_its_own_folder(cli, tmp_path):
    for count, seed in [(1, 0), (2, 0), (1, 1)]:
        cli("devices", "new", "--count", count, "--seed", seed, "--out", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["n0_1", "n0_2", "n1_1"]


@pytest.mark.parametrize(
    ("command", "name"), [(["new", "--count", 1], "n0_1"), (["regenerate"], "s1")]
)
def test_a_users_folder_is_never_overwritten(cli, tmp_path, command, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "az000.wav").write_text("mine")
    assert name in cli("devices", *command, "--out", tmp_path, ok=False).stderr
    assert (tmp_path / name / "az000.wav").read_text() == "mine"


@pytest.mark.parametrize("count", [0, -1, 10**9])
def test_new_refuses_an_impossible_count_before_writing(cli, tmp_path, count):
    assert "1000" in cli("devices", "new", "--count", count, "--out", tmp_path, ok=False).stderr
    assert not any(tmp_path.iterdir())


def test_show_describes_and_plots_again_and_again(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("devices", "show", "S7")
    printed = cli("devices", "show", "S7").stdout
    assert f"{devsim.load_device('s7').compressor.threshold_db:.1f} dB" in printed
    assert "s7.png" in printed
    assert (tmp_path / "s7.png").read_bytes().startswith(PNG)


def test_show_never_overwrites_a_users_picture(cli, tmp_path):
    (tmp_path / "s7.png").write_text("mine")
    assert "s7.png" in cli("devices", "show", "S7", "--out", tmp_path, ok=False).stderr
    assert (tmp_path / "s7.png").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["S12"], "S1, S2"), (["S1-S3"], "3 devices"), (["S1", "--out", "x.doc"], ".png")],
)
def test_show_names_the_mistake(cli, arguments, message):
    assert message in cli("devices", "show", *arguments, ok=False).stderr


@pytest.mark.parametrize(
    ("count", "rate", "angled"),
    [(1, 1000, False), (1, 48_000, True), (3, 16_000, False), (40, 8000, False), (40, 8000, True)],
)
def test_every_response_is_drawn_at_its_gain_up_to_half_its_rate(device_of, count, rate, angled):
    gains = np.linspace(0.1, 2, count)
    device = device_of(gains[:, None], rate, list(range(count)) if angled else None)
    axes = Figure().subplots()
    draw_responses(axes, device)
    curves = lines = [line.get_xydata() for line in axes.lines]
    if axes.collections:
        curves = axes.collections[0].get_segments()
        if not angled:
            np.testing.assert_array_equal(lines[0][: len(curves[0])], curves[0])
    for curve, gain in zip(curves, gains, strict=True):
        hz, levels = curve[np.isfinite(curve[:, 1])].T
        assert hz.max() == pytest.approx(min(rate / 2, 20_000), rel=0.03)
        np.testing.assert_allclose(levels, 20 * np.log10(gain), atol=1e-4)
        assert axes.get_ylim()[0] < levels[0] < axes.get_ylim()[1]
    assert describe(device)["Responses"].startswith(f"{count};")


@pytest.mark.parametrize(
    ("compressor", "loudest"),
    [
        (None, 0),
        (devsim.Compressor(-30, 3, makeup_db=4), -16),
        (devsim.Compressor(-30, np.inf), -30),
    ],
)
def test_compressor_curve_ends_at_the_level_of_a_full_scale_input(device_of, compressor, loudest):
    axes = Figure().subplots()
    draw_compressor(axes, device_of([[1]], compressor=compressor))
    curve = max(axes.lines, key=lambda line: line.get_linewidth())
    np.testing.assert_allclose(curve.get_xydata()[-1], [0, loudest], atol=1e-3)


def test_band_edges_are_where_the_response_is_10_db_down(device_of):
    taps = signal.firwin(4095, [150, 6000], pass_zero=False, fs=44_100)
    np.testing.assert_allclose(band_edges_hz(device_of([5 * taps])), [150, 6000], rtol=0.12)
