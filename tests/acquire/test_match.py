import errno
import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import devsim
from devsim.acquire.match import matching, sampling
from devsim.acquire.profiles import band_densities
from devsim.files.writing import exclusive
from devsim.hashing import shuffled
from devsim.limits import MAX_DEVICES
from tests.acquire.simulation import (
    RATE,
    hidden_preset_errors,
    microphone,
    phones,
    phones_error_db,
    record,
    response_bands_db,
    third_octaves,
    word,
    write,
)

CENTRES = third_octaves(200, 6300)
SPEAKER = r"([a-z]+)_\d+"


def field(folder, change, *, count=30, speaker="ann", first=1000, rate=RATE):
    for n in range(first, first + count):
        write(folder / f"{speaker}_{n}.wav", change(word(n)), rate, "PCM_16")
    return folder


def phone(taps, noise_dbfs=-60):
    rng = np.random.default_rng(5)
    return lambda x: record(x, taps, None) + rng.normal(0, 10 ** (noise_dbfs / 20), len(x))


def gains_db(device):
    impulse = device.responses[0].impulse
    return response_bands_db(impulse.taps, impulse.rate, CENTRES) + device.gain.db


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    return field(tmp_path_factory.mktemp("studio"), lambda x: x, count=40, first=0)


@pytest.fixture(scope="module")
def two_recorders(tmp_path_factory):
    folder = field(tmp_path_factory.mktemp("two"), phone(microphone(1)), count=6)
    return field(folder, phone(microphone(2)), count=6, speaker="bob", first=2000)


@pytest.fixture
def match(studio, tmp_path):
    return lambda target, **more: devsim.match_devices(
        studio, target, out=tmp_path / "out", name="p", jobs=1, **more
    )


@pytest.fixture
def per_location(studio, two_recorders, out):
    folders = ("--source", studio, "--target", two_recorders, "--out", out, "--name", "p")
    return ("devices", "match", *folders, "--per-location", "--location-pattern", SPEAKER)


def test_the_command_finds_response_gain_and_noise_and_shows_them(cli, studio, tmp_path, out):
    taps = microphone(1) / 2
    options = ("--source", studio, "--target", field(tmp_path / "My Phone", phone(taps), count=60))
    result = cli("devices", "match", *options, "--out", out)
    device = devsim.load_device(out / "my_phone")
    assert gains_db(device) == pytest.approx(response_bands_db(taps, RATE, CENTRES), abs=2)
    floor = device.record(np.zeros(RATE), RATE)
    assert 20 * np.log10(floor.std()) == pytest.approx(-60, abs=1)
    assert (device.gate, device.overload, device.caveat) == (None, None, "")
    assert "same kind of sound" in result.stderr
    assert all(row in result.stdout for row in ("source", "simulated", "real"))
    assert (out / "my_phone.png").read_bytes().startswith(b"\x89PNG")
    again = cli("devices", "match", *options, "--out", out, "--jobs", 1, "--json")
    table = json.loads(again.stdout)["held_out"]
    assert table["simulated"]["quiet_error_db"] < 1.5 < 10 < table["source"]["quiet_error_db"]


def test_a_target_at_a_lower_rate_gives_a_band_limit(match, tmp_path):
    target = field(tmp_path / "in", lambda x: soxr.resample(x, RATE, 8000), rate=8000)
    (device,) = match(target).devices
    assert np.abs(gains_db(device)[CENTRES < 3300]).max() < 2
    assert gains_db(device)[CENTRES > 4900].max() < -40
    assert "band ends near 3." in device.description


def test_clipping_and_gating_are_found(match, tmp_path):
    def cheap(x):
        loud = np.convolve(np.abs(x) > 0.01, np.ones(1200), "same") > 0
        return np.where(loud, np.clip(x, -0.1, 0.1), 0)

    result = match(field(tmp_path / "in", cheap))
    assert result.devices[0].overload.ceiling_dbfs == pytest.approx(-20, abs=0.1)
    muted = [np.mean(y(word(7)) == 0) for y in (cheap, lambda x: result.devices[0].record(x, RATE))]
    assert muted[1] == pytest.approx(muted[0], abs=0.15)


def test_padded_clips_give_cut_ends_and_keep_their_noise(match, tmp_path):
    noisy = phone(microphone(1), noise_dbfs=-50)
    target = field(tmp_path / "in", noisy, count=10)
    field(target, lambda x: np.pad(noisy(x)[: -RATE // 5], (0, RATE // 5)), count=10, first=2000)
    (folder,) = match(target).folders
    device = devsim.load_device(folder)
    assert (device.gate.cut_percent, device.gate.cut_ms) == (50, 400)
    starts = [device.record(word(n), RATE)[: RATE // 10] for n in range(8)]
    assert level_db(starts) == pytest.approx(-50, abs=1)


@pytest.mark.parametrize("silence", [slice(0, RATE // 4), slice(3 * RATE, 5 * RATE)])
def test_leading_zeros_or_one_dropout_make_no_gate(match, tmp_path, silence):
    recorder = phone(microphone(1), noise_dbfs=-50)
    for number in range(4):
        talk = recorder(np.concatenate([word(1000 + 8 * number + n) for n in range(8)]))
        if not (silence.start and number):
            talk[silence] = 0
        write(tmp_path / f"in/{number}.wav", talk)
    assert match(tmp_path / "in").devices[0].gate is None


@pytest.fixture(scope="module")
def plenty_and_little(studio, tmp_path_factory):
    work = tmp_path_factory.mktemp("spreads")
    target = field(work / "in", phone(microphone(1)), count=40)
    field(target, phone(microphone(2) / 3), count=2, speaker="bob", first=2000)
    options = {"per_location": True, "location_pattern": SPEAKER, "jobs": 1}
    return devsim.load_devices(
        devsim.match_devices(studio, target, out=work / "o", **options).folders
    )


def each_responses_gains_db(device):
    return [gains_db(replace(device, responses=(response,))) for response in device.responses]


def test_a_recorder_with_little_audio_spans_its_doubt(plenty_and_little):
    little = plenty_and_little[1]
    assert little.gain.spread_db > 1
    best, *drawn = each_responses_gains_db(little)
    assert np.mean(drawn, axis=0) == pytest.approx(best, abs=0.5)
    misfit_db = np.sqrt(np.mean((best - response_bands_db(microphone(2) / 3, RATE, CENTRES)) ** 2))
    assert 1 / 3 < np.std(drawn, axis=0).mean() / misfit_db < 3


def test_a_recorder_with_plenty_keeps_its_bands_and_varies_within_them(plenty_and_little):
    plenty = plenty_and_little[0]
    assert plenty.gain.spread_db == 0
    best, *drawn = each_responses_gains_db(plenty)
    assert np.mean(drawn, axis=0) == pytest.approx(best, abs=0.5)
    assert np.std(drawn, axis=0).mean() < 1.2
    levels_db = [
        20 * np.log10(np.abs(signal.freqz(r.impulse.taps, worN=range(2000, 2500, 5), fs=RATE)[1]))
        for r in plenty.responses
    ]
    assert np.std(levels_db[1:] - levels_db[0], axis=1).min() > 1
    assert "first response is the best estimate" in plenty.description


def test_no_drawn_response_moves_a_click(plenty_and_little):
    for device in plenty_and_little:
        for number in range(len(device.responses)):
            click = signal.unit_impulse(RATE, RATE // 2) / 2
            assert np.abs(device.record(click, RATE, response=number)).argmax() == RATE // 2


def test_a_changing_background_gives_the_noise_a_spread_and_a_steady_one_little(match, tmp_path):
    rng = np.random.default_rng(0)

    def in_a_new_place(x):
        hz = np.fft.rfftfreq(len(x), 1 / RATE).clip(1)
        shape_db = np.interp(np.log2(hz / 31.25), range(9), rng.normal(0, 6, 9))
        hiss = np.fft.rfft(rng.normal(0, 0.003, len(x))) * 10 ** (shape_db / 20)
        return x + np.fft.irfft(hiss, len(x))

    target = field(tmp_path / "in", in_a_new_place, count=40)
    field(target, phone(np.ones(1), noise_dbfs=-50), count=40, speaker="bob", first=2000)
    changing, steady = match(target, per_location=True, location_pattern=SPEAKER).devices
    assert changing.noise.spread_db == pytest.approx(6, abs=2)
    assert steady.noise.spread_db < changing.noise.spread_db / 2


def test_another_recorders_band_limit_is_no_change_of_background(match, tmp_path):
    hiss = phone(np.ones(1), noise_dbfs=-50)
    target = field(tmp_path / "in", hiss, count=8)
    field(target, lambda x: soxr.resample(hiss(x), RATE, 8000), count=8, speaker="bob", rate=8000)
    wide = match(target, per_location=True, location_pattern=SPEAKER).devices[0]
    assert (wide.noise.spread_db or 0) < 3


def test_a_gate_in_a_set_mutes_as_much_as_its_recorders(match, tmp_path):
    noisy = phone(microphone(1), noise_dbfs=-45)

    def gated(x):
        return np.where(np.convolve(np.abs(x) > 0.01, np.ones(1200), "same") > 0, noisy(x), 0)

    target = field(field(tmp_path / "in", gated, count=12), noisy, count=12, speaker="bob")
    device = match(target, per_location=True, location_pattern=SPEAKER).devices[0]
    got = [np.mean(device.record(word(n), RATE, location=str(n)) == 0) for n in range(40)]
    wanted = [np.mean(gated(word(n)) == 0) for n in range(40)]
    assert np.mean(got) == pytest.approx(np.mean(wanted), abs=0.08)
    assert min(got) > 0.05


def test_a_noisy_recorder_in_a_quiet_group_keeps_its_floor(match, tmp_path):
    target = field(tmp_path / "in", phone(microphone(1), noise_dbfs=-80), count=30)
    field(target, phone(microphone(1), noise_dbfs=-45), count=3, speaker="bob", first=2000)
    noisy = match(target, per_location=True, location_pattern=SPEAKER).devices[1]
    floors = [noisy.record(np.zeros(RATE), RATE, location=str(n)) for n in range(20)]
    assert level_db(floors) == pytest.approx(-45, abs=2)


@pytest.mark.parametrize("name", ["bluetooth_headset", "video_call"])
def test_a_hidden_presets_response_and_pauses_are_recovered(data, tmp_path, name):
    errors_db, *pauses_dbfs = hidden_preset_errors(data, devsim.load_device(name), tmp_path)
    assert np.sqrt(np.mean(errors_db**2)) < 2
    assert pauses_dbfs[0] == pytest.approx(pauses_dbfs[1], abs=3)


def level_db(clips):
    return np.mean([20 * np.log10(np.std(clip)) for clip in clips])


def test_a_faint_talker_in_noise_stays_as_faint(match, tmp_path):
    taps = microphone(1) / 10
    (device,) = match(field(tmp_path / "in", phone(taps, noise_dbfs=-52), count=12)).devices
    words = [word(n) for n in range(40)]
    got = level_db(device.without("noise").record(x, RATE) for x in words)
    assert got == pytest.approx(level_db(record(x, taps, None) for x in words), abs=2)


def test_clips_in_which_nothing_happens_do_not_lower_the_gain(match, tmp_path):
    taps = microphone(1)
    target = field(tmp_path / "in", phone(taps), count=20)
    field(target, lambda x: phone(taps)(0 * x), count=20, first=2000)
    (device,) = match(target).devices
    assert gains_db(device) == pytest.approx(response_bands_db(taps, RATE, CENTRES), abs=3)


def test_a_few_quiet_clips_do_not_set_the_noise_of_many(match, tmp_path):
    target = field(tmp_path / "in", phone(microphone(1), noise_dbfs=-50), count=64)
    field(target, phone(microphone(1), noise_dbfs=-75), count=12, first=2000)
    floor = match(target).devices[0].record(np.zeros(RATE), RATE)
    assert 20 * np.log10(floor.std()) == pytest.approx(-50, abs=2)


def test_pauses_quieter_than_the_sources_give_a_suppressor(tmp_path):
    hiss = phone(np.ones(1), noise_dbfs=-55)

    def expander(x):
        loud = np.convolve(np.abs(x) > 0.01, np.ones(1200), "same") > 0
        return hiss(x) * np.where(loud, 1, 0.2)

    def pauses_db(change):
        frames = np.concatenate([change(word(n)).reshape(-1, 400) for n in range(8)])
        return 20 * np.log10(np.quantile(frames.std(axis=1), 0.1))

    folders = field(tmp_path / "a", hiss, first=0), field(tmp_path / "b", expander)
    (device,) = devsim.match_devices(*folders, out=tmp_path / "out", jobs=1).devices
    assert device.parts[-1] == "suppressor"
    got_db = pauses_db(lambda x: device.record(hiss(x), RATE))
    assert got_db == pytest.approx(pauses_db(expander), abs=3)


def test_one_real_word_gives_no_absurd_gain(data, tmp_path):
    corpus = data / "speech-commands"
    for file in [*corpus.glob("field/*/c781f251_*"), *corpus.glob("field/*/0c40e715_*")]:
        write(
            tmp_path / f"in/{file.stem[:8]}/{file.parent.name}{file.name}", soundfile.read(file)[0]
        )
    options = {"per_location": True, "location_pattern": r"^(\w+)/", "name": "p"}
    match = devsim.match_devices(corpus / "good", tmp_path / "in", out=tmp_path / "out", **options)
    assert abs(match.devices[1].gain.db) < 10


def test_each_recorder_gets_its_own_device_and_one_with_little_leans_on_the_group(
    match, studio, tmp_path
):
    for n, speaker in enumerate(("ann", "bob", "cy")):
        target = field(
            tmp_path / "in", phone(microphone(1)), count=15, speaker=speaker, first=100 * n + 100
        )
    field(target, phone(microphone(2)), count=15, speaker="dee")
    field(target, phone(microphone(1)), count=1, speaker="eve", first=3000)
    found = {d.name: d for d in match(target, per_location=True, location_pattern=SPEAKER).devices}
    alone = field(tmp_path / "eve", phone(microphone(1)), count=1, speaker="eve", first=3000)
    field(alone, phone(microphone(1)), count=1, speaker="twin", first=3000)

    def error_db(device, seed):
        return np.std(gains_db(device) - response_bands_db(microphone(seed), RATE, CENTRES))

    assert list(found) == ["p_ann", "p_bob", "p_cy", "p_dee", "p_eve"]
    assert max(error_db(found["p_ann"], 1), error_db(found["p_dee"], 2)) < 1.2
    (unaided,) = devsim.match_devices(studio, alone, out=tmp_path / "other").devices
    assert error_db(found["p_eve"], 1) < error_db(unaided, 1)


def test_held_out_clips_are_not_learnt_from(match, tmp_path):
    target = field(tmp_path / "in", phone(microphone(1)), count=10)
    listed = shuffled(sorted(p.name for p in target.iterdir()), "match")
    for name in listed[1::5]:
        write(target / name, soundfile.read(target / name)[0] / 10)
    table = match(target).held_out
    assert table["simulated"].quiet_dbfs - table["real"].quiet_dbfs == pytest.approx(20, abs=2)


def test_another_kind_of_sound_is_refused_unless_the_user_insists(cli, studio, tmp_path, out):
    for n in range(4):
        write(tmp_path / f"in/{n}.wav", np.random.default_rng(n).normal(0, 0.02, RATE))
    options = ("devices", "match", "--source", studio, "--target", tmp_path / "in", "--out", out)
    output = cli(*options, ok=False).output
    assert "not hold the same kind of sound" in output
    assert "--force" in output
    assert not out.exists()
    assert "Warning" in cli(*options, "--force").stderr


def test_a_match_that_does_not_help_says_so_in_show_and_in_a_datasets_notes(
    cli, match, studio, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # `devices show` saves its plot there
    for file in studio.iterdir():
        write(tmp_path / "in" / file.name, soundfile.read(file)[0])
    (folder,) = match(tmp_path / "in").folders
    assert "no closer to the target" in cli("devices", "show", folder).stdout
    write(tmp_path / "one/x.wav", word(0))
    cli("generate", "--device", folder, "--source", tmp_path / "one", "--out", tmp_path / "set")
    assert any("no closer" in note for note in devsim.open_dataset(tmp_path / "set").notes)


def test_mistaken_input_gets_a_message(cli, studio, two_recorders, tmp_path, out):
    def refusal(target, *more):
        options = ("--source", studio, "--target", target, "--out", out, *more)
        output = cli("devices", "match", *options, ok=False).output
        assert not out.exists()
        return output

    assert "does not exist" in refusal(tmp_path / "nowhere")
    assert "are both" in refusal(studio)
    assert "--location-pattern" in refusal(two_recorders, "--per-location")
    assert "too little sound" in refusal(field(tmp_path / "mute", np.zeros_like, count=3))
    for device in "ab":
        write(tmp_path / f"tau/park-lyon-1-1-{device}.wav", word(0))
    assert "--target-device" in refusal(tmp_path / "tau")
    (tmp_path / "many").mkdir()
    for n in range(MAX_DEVICES + 1):
        (tmp_path / f"many/{n}.wav").touch()
    assert "the limit is 1,000" in refusal(tmp_path / "many", "--per-location")


def test_a_damaged_file_is_named_and_passed_over(match, tmp_path, caplog):
    target = field(tmp_path / "in", phone(microphone(1)), count=5)
    (target / "broken.wav").write_text("not audio")
    assert match(target).devices[0].noise
    assert "broken.wav" in caplog.text


def test_a_killed_run_leaves_no_device_and_a_rerun_finishes(cli, per_location, out):
    program = (
        "import os; from devsim.acquire.match import matching; from devsim.cli.main import main\n"
        "matching.save_comparison = lambda *_: os._exit(9)\n"
        "main()"
    )
    killed = subprocess.run([sys.executable, "-c", program, *map(str, per_location)], check=False)
    assert killed.returncode == 9
    assert not list(out.glob("[!.]*"))
    cli(*per_location)
    assert {p.name for p in out.iterdir()} == {"p_ann", "p_bob", "p.png", ".lock"}


def test_a_full_disk_leaves_no_part_of_the_set(cli, per_location, out, monkeypatch):
    def save_one(device, folder):
        if device.name == "p_bob":
            raise OSError(errno.ENOSPC, "No space left on device")
        return devsim.save_device(device, folder)

    monkeypatch.setattr(matching, "save_device", save_one)
    assert "disk is full" in cli(*per_location, ok=False).output
    assert [p.name for p in out.iterdir()] == [".lock"]


def test_two_runs_into_one_folder_never_mix_their_devices(cli, per_location, out):
    with exclusive(out):
        assert "Another devsim run" in cli(*per_location, ok=False).output
    devsim.save_device(replace(devsim.load_device("S1"), name="p_bob"), out)
    assert "already holds" in cli(*per_location, ok=False).output
    assert [device.name for device in devsim.load_devices(out)] == ["p_bob"]


def test_memory_does_not_grow_with_the_audio(studio, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_EXCERPTS", 16)
    monkeypatch.setattr(matching, "save_comparison", lambda *_: None)  # slow when traced
    minute = phone(microphone(1))(np.concatenate([word(n) for n in range(16)] * 4))
    peaks = {}
    for run, minutes in enumerate((1, 1, 8)):  # the first fills the caches
        target = write(tmp_path / f"in{run}/long.wav", np.tile(minute, minutes), subtype="PCM_16")
        tracemalloc.start()
        matching.match_devices(studio, target.parent, out=tmp_path / "out", jobs=1)
        peaks[minutes] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peaks[8] < 1.2 * peaks[1]


@given(st.integers(0, 99), st.sampled_from([8000, 16_000, 22_050, 48_000]))
def test_band_densities_agree_with_welchs_at_any_rate(seed, rate):
    samples = np.random.default_rng(seed).normal(0, 0.1, rate).astype(np.float32)
    ours = band_densities(samples, rate, 8000)[:, 10:].mean()
    assert ours == pytest.approx(signal.welch(samples, rate)[1].mean(), rel=0.15)


@pytest.mark.parametrize(("room", "limit_db"), [("anechoic", 1.2), ("apartment", 1.8)])
def test_one_real_phone_is_matched_to_another_without_pairs(data, tmp_path, room, limit_db):
    learnt, new = phones(data, room)
    for n, pair in enumerate(learnt):
        write(tmp_path / f"{n % 2}/{n}.wav", pair[n % 2])
    (device,) = devsim.match_devices(tmp_path / "0", tmp_path / "1", out=tmp_path / "out").devices
    assert phones_error_db([(device.record(x, RATE), y) for x, y in new]) < limit_db


@pytest.mark.parametrize(("half", "first", "phone"), [(1, 1, 0), (0, 0, 1)])
def test_tightly_cut_clips_do_not_pass_for_noise_or_suppression(data, tmp_path, half, first, phone):
    halves = phones(data, "anechoic")
    for n, pair in enumerate(halves[half]):
        side = (n + first) % 2
        write(tmp_path / f"{side}/{n}.wav", pair[(side + phone) % 2])
    (device,) = devsim.match_devices(tmp_path / "0", tmp_path / "1", out=tmp_path / "out").devices
    new = [(device.record(pair[phone], RATE), pair[1 - phone]) for pair in halves[1 - half]]
    assert device.suppressor is None
    assert phones_error_db(new) < 2.2  # as spectrum correction does here


def test_real_speech_is_not_matched_to_real_traffic(data, out):
    with pytest.raises(devsim.DevsimError, match="same kind of sound"):
        devsim.match_devices(
            data / "two-phones/apartment/iphone_x", data / "tau-audio/2020", out=out
        )
