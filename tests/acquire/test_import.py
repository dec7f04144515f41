import h5py
import numpy as np
import pytest
import soundfile

import devsim
from tests.acquire.simulation import (
    RATE,
    at_unit_gain,
    microphone,
    response_bands_db,
    scene,
    third_octaves,
    word,
    write,
)

CENTRES = third_octaves(100, 6300)


def bands_db(response, centres=CENTRES):
    return response_bands_db(response.impulse.taps, response.impulse.rate, centres)


@pytest.fixture
def run(cli, tmp_path):
    return lambda *options, ok=True: cli(
        "devices", "import", *options, "--out", tmp_path / "out", ok=ok
    )


def test_one_file_loses_its_lead_in_and_noisy_tail_but_keeps_its_spectrum(run, tmp_path):
    taps = microphone(0)
    measured = np.pad(taps, (RATE, 8 * RATE))
    measured += np.random.default_rng(0).normal(0, 2e-5, len(measured))
    run(write(tmp_path / "Mic é.1.WAV", measured / 8), "--name", "mic", "--credit", 'A "lab"')
    device = devsim.load_device(tmp_path / "out/mic")
    assert (device.origin, device.compressor, device.credit) == ("measured", None, 'A "lab"')
    assert len(device.responses[0].impulse.taps) < len(taps)
    assert bands_db(device.responses[0]) == pytest.approx(
        response_bands_db(taps, RATE, CENTRES), abs=0.1
    )


def test_angles_keep_their_level_differences(run, tmp_path):
    for angle, gain in ((0, 0.4), (90, 0.2), (180, 0.04)):
        write(tmp_path / f"in/C414_50cm_{angle}Deg.wav", gain * microphone(0))
    (tmp_path / "in/._C414_50cm_0Deg.wav").write_bytes(b"resource fork")
    run(tmp_path / "in")
    responses = devsim.load_device(tmp_path / "out/c414_50cm").responses
    assert [r.azimuth_deg for r in responses] == [0, 90, 180]
    levels = [bands_db(r).mean() - bands_db(responses[0]).mean() for r in responses]
    assert levels == pytest.approx([0, -6.02, -20], abs=0.05)


def test_unrelated_responses_take_the_name_as_a_prefix(run, tmp_path):
    for seed, name in enumerate(["Altec_639", "B&O", "b o"]):
        write(tmp_path / f"in/{name}.wav", microphone(seed) / 4)
    run(tmp_path / "in", "--name", "old")
    names = {device.name for device in devsim.load_devices(tmp_path / "out")}
    assert names == {"old_altec_639", "old_b_o", "old_b_o_2"}


def test_a_stereo_response_is_never_mixed_unasked(run, tmp_path):
    path = write(tmp_path / "pair.wav", np.stack([microphone(0), microphone(1)], axis=1) / 4)
    assert "--channel" in run(path, ok=False).output
    run(path, "--channel", "right")
    (response,) = devsim.load_device(tmp_path / "out/pair").responses
    assert bands_db(response) == pytest.approx(
        response_bands_db(microphone(1), RATE, CENTRES), abs=0.1
    )


def test_the_compressor_comes_from_options_or_another_device(run, tmp_path):
    path = write(tmp_path / "mic.wav", microphone(0) / 4)
    run(path, "--name", "own", "--threshold-db", -20, "--ratio", 4, "--attack-ms", 1)
    run(path, "--name", "copy", "--compressor-from", "S7", "--ratio", 9)
    copy, own = devsim.load_devices(tmp_path / "out")
    assert own.compressor == devsim.Compressor(-20, 4, attack_ms=1)
    donor = devsim.load_device("S7").compressor
    assert vars(copy.compressor) == {**vars(donor), "ratio": 9}
    assert "--threshold-db" in run(path, "--ratio", 2, ok=False).output


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.zeros(99), "all zeros"),
        (scene(0, 8), "may last 5 s"),
        (np.full(9, np.nan), "non-finite"),
    ],
)
def test_one_bad_file_is_named_and_nothing_is_written(run, tmp_path, samples, message):
    write(tmp_path / "in/a_good.wav", microphone(0) / 4)
    write(tmp_path / "in/bad.wav", samples, subtype="FLOAT")
    output = run(tmp_path / "in", ok=False).output
    assert "bad.wav" in output
    assert message in output
    assert not (tmp_path / "out").exists()


def test_a_rerun_completes_but_another_device_is_never_replaced(run, tmp_path):
    path = write(tmp_path / "mic.wav", microphone(0) / 4)
    run(path)
    run(path)
    before = (tmp_path / "out/mic/response.wav").read_bytes()
    assert "already holds" in run(write(path, microphone(1) / 4), ok=False).output
    assert (tmp_path / "out/mic/response.wav").read_bytes() == before


def test_mistaken_paths_and_options_get_a_message(run, tmp_path):
    path = write(tmp_path / "mic.wav", microphone(0) / 4)
    assert "does not exist" in run(tmp_path / "nowhere", ok=False).output
    assert "inside the source" in run(tmp_path, ok=False).output
    assert "lower-case" in run(path, "--name", "../up", ok=False).output
    assert "not a SOFA file" in run(path, "--receiver", 2, ok=False).output
    assert "not a SOFA file" in run(path.rename(tmp_path / "mic.sofa"), ok=False).output


def write_sofa(path, positions, kind, units, view=None):
    """Response m of receiver r has the gain (m + 1) / (r + 1), and an echo r + 1 taps late."""
    taps = np.zeros((len(view or positions), 2, 16))
    for m, r in np.ndindex(taps.shape[:2]):
        taps[m, r, [3, 4 + r]] = np.array([1, 0.5]) * (m + 1) / (r + 1)
    with h5py.File(path, "w") as file:
        file["Data.IR"], file["Data.SamplingRate"] = taps, [48_000.0]
        file["SourcePosition"] = np.array(positions, float)
        file["SourcePosition"].attrs.update(Type=kind, Units=units)
        if view:
            file["ListenerView"] = np.array(view, float)
    return path


@pytest.mark.parametrize(
    "layout",
    [
        ([(-90, 0, 1), (0, 0, 1), (90, 0, 1), (0, 45, 1)], "spherical", "degree, degree, meter"),
        ([(-np.pi / 2, 0, 1), (0, 0, 1), (np.pi / 2, 0, 1)], "Spherical", "radian radian metre"),
        ([(0, -2, 0), (2, 0, 0), (0, 2, 0), (1, 0, 0), (1, 0, 1)], "cartesian", "metres"),
        ([(1, 0, 0)], "cartesian", "metre", [(0, 1, 0), (1, 0, 0), (0, -1, 0)]),
    ],
    ids=["degrees", "radians", "two distances", "turning listener"],
)
def test_sofa_positions_are_read_in_every_form(run, tmp_path, layout):
    result = run(write_sofa(tmp_path / "set.sofa", *layout), "--receiver", 2)
    assert "receiver 2 of 2, elevation 0" in result.stderr
    responses = devsim.load_device(tmp_path / "out/set").responses
    assert [r.azimuth_deg for r in responses] == [0, 90, 270]
    taps = np.array([r.impulse.taps for r in responses])
    assert taps / taps[2, 0] == pytest.approx(np.outer([2, 3, 1], [1, 0, 0.5]))


def test_sofa_takes_the_nearest_elevation_and_refuses_a_missing_receiver(run, tmp_path):
    path = write_sofa(tmp_path / "set.sofa", [(0, 0, 1), (10, 45, 1)], "spherical", "degree")
    assert "elevation 45" in run(path, "--elevation", 30).stderr
    assert devsim.load_device(tmp_path / "out/set").responses[0].azimuth_deg == 10
    assert "from 1 to 2" in run(path, "--receiver", 3, ok=False).output


def test_a_sofa_file_that_claims_absurd_responses_is_refused_unread(run, tmp_path):
    path = write_sofa(tmp_path / "set.sofa", [(0, 0, 1)], "spherical", "degree")
    with h5py.File(path, "a") as file:
        del file["Data.IR"]
        file.create_dataset("Data.IR", (1, 2, 10**12), "f8", chunks=(1, 1, 64))
    assert "may last 5 s" in run(path, ok=False).output


def test_real_responses_import_unchanged_and_render(run, cli, data, tmp_path):
    files = sorted((data / "responses/micirp").glob("*.wav"))
    devices = devsim.import_devices(data / "responses/micirp", out=tmp_path / "out")
    assert len(devices) == len(files) == 33
    centres = third_octaves(100, 10_000)
    for file, device in zip(files, devices, strict=True):
        taps, rate = soundfile.read(file)
        wanted = response_bands_db(at_unit_gain(taps, rate), rate, centres)
        passed = wanted > -30
        assert bands_db(device.responses[0], centres)[passed] == pytest.approx(
            wanted[passed], abs=0.2
        )
    for file in (data / "responses/sofa").glob("*.sofa"):
        run(file)
    write(tmp_path / "source/clip.wav", scene(0, 0.5))
    cli(
        "generate",
        "--device",
        tmp_path / "out",
        "--source",
        tmp_path / "source",
        "--out",
        tmp_path / "set",
    )
    rendered = [soundfile.read(file)[0] for file in (tmp_path / "set/audio").iterdir()]
    assert len(rendered) == 35
    assert all(0.003 < clip.std() < 0.3 for clip in rendered)


@pytest.mark.parametrize(
    ("options", "louder", "softer"), [({}, 90, 270), ({"receiver": 2}, 270, 90)]
)
def test_each_of_kemars_ears_is_louder_from_its_own_side(data, tmp_path, options, louder, softer):
    path = data / "responses/sofa/mit_kemar_normal_pinna.sofa"
    (kemar,) = devsim.import_devices(path, out=tmp_path, **options)
    levels = {r.azimuth_deg: bands_db(r).mean() for r in kemar.responses}
    assert len(levels) == 72
    assert levels[louder] > levels[softer] + 5
    assert "Gardner" in kemar.credit


def test_identical_channels_and_a_capital_name_are_no_obstacle(run, tmp_path):
    write(tmp_path / "in/mic.wav", np.stack([microphone(0)] * 2, axis=1) / 4)
    run(tmp_path / "in", "--name", "MyMic")
    (device,) = devsim.load_devices(tmp_path / "out")
    assert (device.name, len(device.responses)) == ("mymic", 1)


def test_channels_that_differ_only_late_are_not_taken_as_identical(run, tmp_path):
    pair = np.stack([np.pad(microphone(0) / 4, (0, 2 * RATE))] * 2, axis=1)
    pair[-1, 1] = 0.01
    assert "--channel" in run(write(tmp_path / "pair.wav", pair), ok=False).output


def test_a_recording_is_refused_unless_the_user_insists_but_a_room_is_not(run, tmp_path):
    speech = write(tmp_path / "speech.wav", np.concatenate([word(n) for n in range(3)])[:43_200])
    assert "--force" in run(speech, ok=False).output
    assert not (tmp_path / "out").exists()
    run(speech, "--force")
    hall = np.random.default_rng(0).normal(0, 0.05, 2 * RATE) * np.logspace(0, -3, 2 * RATE)
    run(write(tmp_path / "hall.wav", np.append(0.4, hall)))


def test_one_word_that_dies_away_like_a_room_is_refused(run, tmp_path):
    voice = word(0)
    voice = voice[np.abs(voice).argmax() - RATE // 50 :]
    assert "--force" in run(write(tmp_path / "word.wav", voice), ok=False).output


def rewritten_sofa(tmp_path, data_type="FIR", **variables):
    """Three directions whose gains are 1, 2 and 3, with some variables replaced."""
    path = write_sofa(tmp_path / "set.sofa", [(1, 0, 0), (0, 1, 0), (0, -1, 0)], "cartesian", "m")
    with h5py.File(path, "a") as file:
        file.attrs["DataType"] = data_type
        for name, value in variables.items():
            old = file.pop(name.replace("_", "."), None)
            file[name.replace("_", ".")] = (
                value(old[()]) if callable(value) else np.array(value, float)
            )
    return path


AROUND = [(1, 0, 0), (0, 1, 0), (0, -1, 0)]
ORIGIN = [(0, 0, 0)]


@pytest.mark.parametrize(
    ("variables", "azimuths"),
    [
        ({"data_type": "FIR-E", "Data_IR": lambda taps: taps[..., None]}, [0, 90, 270]),
        ({"data_type": "FIRE", "Data_IR": lambda taps: taps[:, :, None]}, [0, 90, 270]),
        ({"SourcePosition": ORIGIN, "EmitterPosition": np.transpose(AROUND)[None]}, [0, 90, 270]),
        (
            {
                "data_type": "FIR-E",
                "Data_IR": lambda taps: taps.transpose(1, 2, 0)[None],
                "SourcePosition": ORIGIN,
                "SourceView": [(0, 1, 0)],
                "EmitterPosition": AROUND,
            },
            [90, 180, 0],
        ),
        (
            {
                "SourcePosition": [(1, 0, 1), (0, 2**0.5, 0), (-1, 0, -1)],
                "ListenerView": [(1, 0, 1)],
            },
            [0, 90, 180],
        ),
        ({"ListenerUp": [(0, 0, -1)]}, [0, 270, 90]),
    ],
    ids=["FIR-E", "FIRE", "moving emitter", "many emitters", "tilted", "upside down"],
)
def test_sofa_directions_are_those_that_the_listener_sees(tmp_path, out, variables, azimuths):
    (device,) = devsim.import_devices(rewritten_sofa(tmp_path, **variables), out=out)
    by_gain = sorted(device.responses, key=lambda response: response.impulse.taps[0])
    assert [response.azimuth_deg for response in by_gain] == azimuths
    assert "elevation 0°" in device.description


def test_sofa_keeps_each_rate_and_names_silent_directions(run, tmp_path):
    silenced = {"Data_IR": lambda taps: taps * np.array([1, 0, 1])[:, None, None]}
    path = rewritten_sofa(tmp_path, Data_SamplingRate=[48_000, 8000, 16_000], **silenced)
    assert "silent responses at azimuth 90°" in run(path).stderr
    responses = devsim.load_device(tmp_path / "out/set").responses
    assert [(r.azimuth_deg, r.impulse.rate) for r in responses] == [(0, 48_000), (270, 16_000)]


def test_a_sofa_listener_who_looks_along_its_up_vector_is_refused_by_name(run, tmp_path):
    assert "ListenerUp" in run(rewritten_sofa(tmp_path, ListenerView=[(0, 0, 1)]), ok=False).output
