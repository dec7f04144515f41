import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from scipy import signal

import devsim
from devsim.files.writing import partial_path
from tests.acquire.simulation import (
    COMPRESSOR,
    RATE,
    at_unit_gain,
    audio_bands_db,
    microphone,
    phones,
    phones_error_db,
    record,
    scene,
    snr_db,
    spectrum_correction_db,
    third_octaves,
    word,
    write,
)

RESPONSES = [microphone(1), microphone(2)]
LEVELS_DBFS = (-22, -34, -38, -26)


def write_pairs(folder, spoil=lambda y: y, *, responses=RESPONSES, compressor=COMPRESSOR, take=0):
    """Four locations, of which the even ones get the first response."""
    for n, level in enumerate(LEVELS_DBFS):
        write(folder / f"park-lyon-{n}-1-a.wav", scene(n, 4, level))
        target = record(scene(n, 4, level, take=take), responses[n % 2], compressor)
        write(folder / f"park-lyon-{n}-1-b.wav", spoil(target))
    return folder


def fitted(tmp_path, *args, **kwargs):
    return devsim.fit_device(
        write_pairs(tmp_path / "in", *args, **kwargs), "B", out=tmp_path, jobs=1
    )


def on_new_audio(device, responses=RESPONSES, compressor=COMPRESSOR):
    for n in range(len(LEVELS_DBFS)):
        source = scene(100 + n)
        truth = record(source, responses[n % 2], compressor)
        yield truth, device.record(source, RATE, location=f"lyon-{n}")


def worst_snr_db(device, *hidden, sign=1):
    return min(snr_db(sign * truth, guess) for truth, guess in on_new_audio(device, *hidden))


def test_the_command_finds_the_compressor_and_which_location_had_which_response(cli, tmp_path):
    source = write_pairs(tmp_path / "in")
    result = cli("devices", "fit", "--source", source, "--target", "b", "--out", tmp_path)
    device = devsim.load_device(tmp_path / "sb")
    assert device.origin == "fitted"
    assert [r.locations for r in device.responses] == [("lyon-0", "lyon-2"), ("lyon-1", "lyon-3")]
    settings = vars(replace(COMPRESSOR, reference_dbfs=np.median(LEVELS_DBFS)))
    assert vars(device.compressor) == pytest.approx(settings, rel=0.05)
    assert worst_snr_db(device) > 50
    assert "doing nothing" in result.stdout
    assert "poor" not in result.output
    again = cli(
        "devices",
        "fit",
        "--source",
        source,
        "--target",
        "b",
        "--out",
        tmp_path / "again",
        "--jobs",
        1,
        "--json",
    )
    assert devsim.load_device(tmp_path / "again/sb").fingerprint == device.fingerprint
    report = json.loads(again.stdout)
    assert report["locations"][report["worst_location"]]["snr_db"] <= report["score"]["snr_db"]
    assert report["poor_locations"] == []
    assert report["score"]["snr_db"] > 50 > 10 > report["unprocessed"]["snr_db"]


def test_a_delayed_and_inverted_target_is_learnt_and_its_lag_reported(tmp_path):
    fit = fitted(tmp_path, lambda y: -np.pad(y, (RATE // 5, 0)))
    assert fit.lags_ms == (200, 200, 200)
    assert worst_snr_db(fit.device, sign=-1) > 50


def test_responses_that_differ_only_in_gain_stay_apart(tmp_path):
    responses = [microphone(1), 0.7 * microphone(1)]
    device = fitted(tmp_path, responses=responses).device
    assert len(device.responses) == 2
    assert worst_snr_db(device, responses) > 50


def test_a_linear_target_gets_no_compressor_and_keeps_its_gain(tmp_path):
    responses = [0.1 * microphone(1)] * 2
    device = fitted(tmp_path, responses=responses, compressor=None).device
    assert (device.compressor, len(device.responses)) == (None, 1)
    assert worst_snr_db(device, responses, None) > 60


@pytest.mark.parametrize(("noise_db", "least_db"), [(-15, 30), (0, 17)])
def test_under_noise_the_device_is_better_than_the_target_but_called_poor(
    tmp_path, caplog, noise_db, least_db
):
    rng = np.random.default_rng(99)
    fit = fitted(tmp_path, lambda y: y + rng.normal(0, y.std() * 10 ** (noise_db / 20), len(y)))
    assert (fit.method, len(fit.device.responses)) == ("waveform", 2)
    assert worst_snr_db(replace(fit.device, noise=None)) > least_db
    assert fit.poor
    assert "The fit is poor" in devsim.load_device(fit.folder).caveat
    assert "The fit is poor" in caplog.text


def test_clipped_samples_do_not_bend_the_fit(tmp_path):
    fit = fitted(tmp_path, lambda y: np.clip(y, *np.quantile(y, [0.02, 0.98])))
    assert worst_snr_db(fit.device) > 35


def test_nothing_is_learnt_from_the_audio_that_is_scored(tmp_path):
    def flip_last_fifth(y):
        return np.where(np.arange(len(y)) < 0.8 * len(y), y, -y)

    fit = fitted(tmp_path, flip_last_fifth)
    assert worst_snr_db(fit.device) > 50
    assert fit.score.snr_db == pytest.approx(-6.02, abs=0.1)


@pytest.mark.parametrize(
    "trouble",
    [{"take": 1}, {"spoil": lambda y: signal.resample(y, len(y) + 2)}],
    ids=["standing elsewhere", "its own clock"],
)
def test_waveforms_that_do_not_match_give_spectrum_and_level_curve(tmp_path, trouble):
    fit = fitted(tmp_path, **trouble)
    assert (fit.method, len(fit.device.responses)) == ("spectrum", 2)
    centres = third_octaves(125, 6300)
    for truth, guess in on_new_audio(fit.device):
        wanted = audio_bands_db(truth, RATE, centres)
        assert audio_bands_db(guess, RATE, centres) == pytest.approx(wanted, abs=1.5)
    assert fit.device.compressor.ratio == pytest.approx(COMPRESSOR.ratio, rel=0.4)
    assert fit.score.spectrum_error_db < fit.unprocessed.spectrum_error_db


@pytest.mark.parametrize("method", ["waveform", "spectrum"])
def test_a_good_median_does_not_hide_a_poor_location(cli, tmp_path, method):
    source = write_pairs(tmp_path / "in", compressor=None)
    target = soundfile.read(source / "park-lyon-2-1-b.wav")[0]
    target[3 * len(target) // 4 :] /= 2
    write(source / "park-lyon-2-1-b.wav", target)
    options = ("--source", source, "--target", "b", "--method", method, "--jobs", 1)
    result = cli("devices", "fit", *options, "--out", tmp_path)
    assert "poor at 1 of 4 locations" in result.stdout
    assert "worst location, lyon-2" in result.stdout
    assert "poor at lyon-2 (" in result.stderr


def test_a_taken_name_is_refused_at_once_but_a_killed_run_takes_none(tmp_path):
    mine = write(tmp_path / "taken/sb/mine.wav", np.zeros(9))
    with pytest.raises(devsim.DevsimError, match="sb already exists"):
        devsim.fit_device(tmp_path / "never opened", "b", out=tmp_path / "taken")
    assert mine.exists()
    write(partial_path(tmp_path) / "response01.wav", np.zeros(9))
    assert fitted(tmp_path, compressor=None).folder == tmp_path / "sb"


def test_a_near_tie_for_the_largest_tap_does_not_shift_the_output(tmp_path):
    rng = np.random.default_rng(99)
    # The source is too dull, and the target too noisy, to show that the first tap is the largest.
    responses = [np.array([0.6, 0.599, 0.598, 0.2])] * 2
    for n in range(2):
        source = signal.sosfilt(signal.butter(8, 0.3, output="sos"), scene(n))
        target = record(source, responses[0], None) + rng.normal(0, 3e-4, len(source))
        write(tmp_path / f"in/park-lyon-{n}-1-a.wav", source)
        write(tmp_path / f"in/park-lyon-{n}-1-s1.wav", target)
    fit = devsim.fit_device(tmp_path / "in", "s1", out=tmp_path)
    assert fit.lags_ms == (0, 0, 0)
    assert snr_db(target, fit.device.record(source, RATE, location="lyon-1")) > 40


def test_a_wrong_pair_and_a_silent_one_do_no_harm(tmp_path, caplog):
    source = write_pairs(tmp_path / "in")
    for n, target in ((4, scene(9)), (5, np.zeros(RATE))):
        write(source / f"park-lyon-{n}-1-a.wav", scene(n))
        write(source / f"park-lyon-{n}-1-b.wav", target)
    device = devsim.fit_device(source, "b", out=tmp_path, jobs=1).device
    assert len(device.responses) == 2
    assert worst_snr_db(device) > 45
    assert "park-lyon-4-1-b.wav" in caplog.text


def test_generate_reproduces_its_own_targets_from_a_fitted_device(cli, tmp_path):
    source, made, remade = (tmp_path / name for name in ("source", "made", "remade"))
    for n in range(3):
        stereo = np.stack([scene(n, 2, -50, take=take, rate=48_000) for take in (0, 1)], axis=1)
        write(source / f"park-lyon-{n}-1-a.wav", stereo, 48_000)
    cli("generate", "--device", "S1", "--source", source, "--out", made)
    cli(
        "devices",
        "fit",
        "--source",
        source,
        "--target-folder",
        made,
        "--target",
        "S1",
        "--out",
        tmp_path,
    )
    cli("generate", "--device", tmp_path / "s1", "--source", source, "--out", remade, "--seed", 5)
    pairs = [
        [soundfile.read(folder / f"audio/park-lyon-{n}-1-s1.wav")[0] for folder in (made, remade)]
        for n in range(3)
    ]
    assert min(snr_db(*pair) for pair in pairs) > 40


def test_real_clips_through_measured_microphones_are_predicted_to_40_db(data, tmp_path):
    names = ("GEC_bigdynamic", "IR_OktavaML16")
    hidden = [at_unit_gain(*soundfile.read(data / f"responses/micirp/{n}.wav")) for n in names]
    compressor, seen, unseen = devsim.Compressor(-33, 4, 8, 2, 250, 2), 6 * 44_100, []
    for n, file in enumerate(sorted((data / "tau-audio/2020").glob("*.wav"))):
        source, rate = soundfile.read(file)
        target = record(source, hidden[n % 2], compressor, rate)
        write(tmp_path / "in" / file.name, source[:seen], rate)
        write(tmp_path / "in" / file.name.replace("-a.", "-s1."), target[:seen], rate)
        unseen.append((source, target, "-".join(file.name.split("-")[1:3])))
    device = devsim.fit_device(tmp_path / "in", "s1", out=tmp_path).device
    scores = [
        snr_db(target[seen:], device.record(source, 44_100, location=location)[seen:])
        for source, target, location in unseen
    ]
    assert len(device.responses) == 2
    assert np.median(scores) > 40


@pytest.mark.parametrize("take", [0, 1], ids=["waveform", "spectrum"])
def test_gain_and_noise_floor_become_stages(tmp_path, take):
    rng = np.random.default_rng(99)
    for n in range(12):
        write(tmp_path / f"a/{n}.wav", word(n))
        heard = signal.resample(word(n), RATE + 3 * take)
        hiss = rng.normal(0, 10 ** (-52 / 20), len(heard))
        write(tmp_path / f"phone/{n}.wav", record(heard, microphone(1) / 2, None) + hiss)
    device = devsim.fit_device(tmp_path / "a", tmp_path / "phone", out=tmp_path / "out").device
    assert (device.name, len(device.responses), device.compressor) == ("phone", 1, None)
    assert device.gain.db == pytest.approx(-6, abs=0.5)
    assert 20 * np.log10(device.record(np.zeros(RATE), RATE).std()) == pytest.approx(-52, abs=1)


@pytest.mark.parametrize("late_seconds", [6, -15, 130])
def test_two_files_started_by_hand_are_aligned(cli, tmp_path, late_seconds):
    sound = scene(0, abs(late_seconds) + 8)
    recordings = [sound, record(sound, microphone(1) / 2, None)]
    recordings[late_seconds < 0] = recordings[late_seconds < 0][-8 * RATE :]
    source, target = map(write, (tmp_path / "zoom.wav", tmp_path / "memo.flac"), recordings)
    options = ("--source", source, "--target", target, "--out", tmp_path, "--json")
    report = json.loads(cli("devices", "fit", *options).stdout)
    assert report["lags_ms"][1] == pytest.approx(1000 * late_seconds, abs=0.1)
    assert report["compressor"] is None
    found = devsim.load_device(tmp_path / "memo").record(scene(1), RATE)
    assert snr_db(record(scene(1), microphone(1) / 2, None), found) > 50


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (lambda n: scene(n + 100), "not recordings of the same moments.*devices match"),
        (scene, "no better than doing nothing"),
    ],
    ids=["unpaired", "a plain copy"],
)
def test_a_device_that_would_be_useless_is_not_written(tmp_path, out, target, message):
    for n in range(6):
        write(tmp_path / f"a/{n}.wav", scene(n))
        write(tmp_path / f"b/{n}.wav", target(n))
    with pytest.raises(devsim.DevsimError, match=message):
        devsim.fit_device(tmp_path / "a", tmp_path / "b", out=out)
    assert not out.exists()


def test_clips_without_locations_are_scored_with_drawn_responses(tmp_path, out):
    for n in range(6):
        write(tmp_path / f"a/{n}.wav", scene(n, 2))
        write(tmp_path / f"b/{n}.wav", record(scene(n, 2), microphone(n), None))
    fit = devsim.fit_device(tmp_path / "a", tmp_path / "b", out=out)
    assert fit.score == fit.at_new_locations
    assert fit.at_own_locations.snr_db > 50 > 15 > fit.score.snr_db


@pytest.mark.parametrize("room", ["anechoic", "apartment"])
def test_one_real_phone_is_fitted_as_closely_as_by_spectrum_correction(data, tmp_path, out, room):
    learnt, new = phones(data, room)
    for n, (source, target) in enumerate(learnt):
        write(tmp_path / f"a/{n}.wav", source)
        write(tmp_path / f"b/{n}.wav", target)
    fit = devsim.fit_device(tmp_path / "a", tmp_path / "b", out=out)
    error_db = phones_error_db([(fit.device.record(x, RATE), y) for x, y in new])
    assert len(fit.device.responses) == 1
    assert error_db <= phones_error_db(new, spectrum_correction_db(*zip(*learnt, strict=True)))
    assert fit.score.spectrum_error_db == pytest.approx(error_db, abs=0.4)
