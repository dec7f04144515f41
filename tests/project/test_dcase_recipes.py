"""The recipes in docs/dcase.md give what the DCASE 2024 and 2025 task 1 baselines can read."""

import re
import shlex
import subprocess
import types
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.builders import noise, read_rows, write_clip, write_meta, write_rows

PAGE = (Path(__file__).parents[2] / "docs/dcase.md").read_text()
RATE = 44100
OFFICIAL_DEVICES = ["a", "b", "c", "s1", "s2", "s3", "s4", "s5", "s6"]
SEEN = OFFICIAL_DEVICES[:6]
# Each location's scene, and the baselines' list that names it. The 25% list leaves some out.
LOCATIONS = {
    "lyon-1": ("bus", "split25"),
    "oslo-2": ("park", "split25"),
    "oslo-3": ("bus", None),
    "lyon-4": ("park", "test"),
}
PARTS = 2


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def run(cli, commands):
    for line in commands.splitlines():
        if line.startswith("devsim "):
            cli(*shlex.split(line)[1:])
        else:
            subprocess.run(line, shell=True, check=True)


@pytest.fixture(autouse=True)
def downloads(tmp_path, monkeypatch):
    """TAU 2022 in small, the longer clips that it was cut from, and the baselines' own lists."""
    monkeypatch.chdir(tmp_path)
    whole, parts = [], []
    lists = {"split25": [], "test": [], None: []}
    for location, (scene, listed_in) in LOCATIONS.items():
        for device in OFFICIAL_DEVICES:
            samples = noise(PARTS, seed=len(whole))
            name = f"audio/{scene}-{location}-7-{device}.wav"
            write_clip(Path("TAU-2020", name), samples)
            whole.append([name, scene, location, device])
            for part, second in enumerate(np.split(samples, PARTS)):
                name = f"audio/{scene}-{location}-7-{part}-{device}.wav"
                write_clip(Path("TAU-2022", name), second)
                parts.append([name, scene, location, device])
                if listed_in == "test" or device in SEEN:
                    lists[listed_in].append([name, scene])
    write_meta(Path("TAU-2020"), whole)
    write_meta(Path("TAU-2022"), parts)
    for path, rows in {
        "split_setup/split25.csv": lists["split25"],
        "split_setup/test.csv": lists["test"],
        "TAU-2022/evaluation_setup/fold1_train.csv": lists["split25"] + lists[None],
        "TAU-2022/evaluation_setup/fold1_evaluate.csv": lists["test"],
    }.items():
        write_rows(Path(path), ["filename", "scene_label"], rows)


def rows_read(dataset, split_list):
    """Return the rows of meta.csv that a list names, checked against what the baselines assume."""
    listed = {row["filename"] for row in read_rows(split_list)}
    rows = [row for row in read_rows(f"{dataset}/meta.csv") if row["filename"] in listed]
    assert len(rows) == len(listed), "the baselines would skip the others in silence"
    for row in rows:
        audio = soundfile.info(f"{dataset}/{row['filename']}")
        assert (audio.samplerate, audio.frames, audio.channels) == (RATE, RATE, 1)
        assert row["scene_label"] == LOCATIONS[row["identifier"]][0]
        # In 2024 the device is the end of the file's name, and in 2025 it is this column.
        assert row["filename"].endswith(f"-{row['source_label']}.wav")
    return rows


def values(rows, column):
    return {row[column] for row in rows}


def test_the_wrapper_changes_only_device_a_and_keeps_each_examples_form():
    torch = pytest.importorskip("torch")
    names = {}
    exec(blocks("python")[0], names)
    clips = []
    for row in rows_read("TAU-2022", "split_setup/split25.csv"):
        samples, _ = soundfile.read(f"TAU-2022/{row['filename']}", dtype="float32")
        clips.append((torch.from_numpy(samples[None]), row["filename"], 0, row["source_label"], 0))

    wrapped = names["OnDevices"](clips, "TAU-2022")

    changed = set()
    for index in [*range(len(wrapped))] * 5:
        (waveform, *fields), (original, *original_fields) = wrapped[index], clips[index]
        assert (waveform.shape, waveform.dtype) == ((1, RATE), torch.float32)
        assert fields == original_fields
        if not torch.equal(waveform, original):
            changed.add(fields[2])
    assert changed == {"a"}


@pytest.mark.parametrize("source", ["TAU-2022", "TAU-2020 --segment-seconds 1"])
def test_renewed_audio_is_found_by_the_official_lists(cli, source):
    run(cli, blocks("console")[0].replace("--source TAU-2022", f"--source {source}"))

    for split_list in ("split_setup/split25.csv", "split_setup/test.csv"):
        assert rows_read("renewed", split_list) == rows_read("TAU-2022", split_list)
    for device, kept in {"b": True, "s1": False}.items():
        name = f"audio/bus-lyon-1-7-1-{device}.wav"
        ours, theirs = (soundfile.read(f"{folder}/{name}")[0] for folder in ("renewed", "TAU-2022"))
        assert np.array_equal(ours, theirs) == kept


def test_added_devices_are_in_the_new_lists_and_known_to_the_edited_script(cli):
    run(cli, blocks("console")[1])
    script = types.SimpleNamespace()
    exec(blocks("text")[0], {"self": script})

    train, test = (rows_read("extended", f"lists/{name}.csv") for name in ("split25", "test"))

    assert values(test, "source_label") == set(script.device_ids)
    trained = {device for device, group in script.device_groups.items() if group != "unseen"}
    assert values(train, "source_label") == trained
    assert len(train) == len(trained) * 2 * PARTS
    assert values(train, "identifier") == {"lyon-1", "oslo-2"}
    assert values(test, "identifier") == {"lyon-4"}
