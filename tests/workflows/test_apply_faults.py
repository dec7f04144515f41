"""``apply`` through kills, full disks, rival runs and reruns."""

import os
import resource
import shutil
import signal
import time

import pytest

import devsim
from devsim.dataset.job import Shard, ShardLock
from tests.builders import noise, snapshot, start, write_clip
from tests.files.media import chirp, encode

DEVICES = "S7,phone_call"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for n in range(40):
        rate = (16000, 44100)[n % 2]
        name = f"{n % 4}/{n}.{('wav', 'wav', 'flac', 'ogg')[n % 4]}"
        write_clip(folder / name, noise(1, rate, seed=n), rate)
    write_clip(folder / "long.wav", noise(8))
    encode(folder / "x.m4a", chirp(0.5))
    (folder / "notes.txt").write_text("notes")
    return folder


@pytest.fixture(scope="module")
def whole(corpus, tmp_path_factory):
    return snapshot(devsim.apply(DEVICES, corpus, tmp_path_factory.mktemp("whole"), jobs=1).out)


def test_a_kill_leaves_whole_files_and_a_rerun_completes(corpus, whole, out):
    with start("apply", "--device", DEVICES, corpus, out, "--jobs=1") as process:
        while process.poll() is None and not any(out.glob("s7/*/*")):
            time.sleep(0.001)
        process.kill()
    visible = snapshot(out, hidden=False)
    assert visible.items() < whole.items()
    assert 0 < devsim.apply(DEVICES, corpus, out).rendered < 84
    assert snapshot(out) == whole


def test_a_single_file_is_held_by_one_run_and_a_rerun_clears_a_killed_one(corpus, out):
    arguments = (corpus / "long.wav", out / "x.ogg")
    with start("apply", "--device=voice_note", *arguments) as process:
        while process.poll() is None and not any(out.glob(".partial-*/.partial-*")):
            time.sleep(0.001)
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(devsim.DevsimError, match="Another devsim run"):
                devsim.apply("S7", *arguments)
        finally:
            process.kill()
    devsim.apply("S7", *arguments)
    assert sorted(os.listdir(out)) == [".x.ogg.devsim.json", "x.ogg"]


@pytest.mark.parametrize(("devices", "folder"), [("S2", ""), ("S1,S2", "s2")])
def test_a_mirror_of_a_dataset_does_not_pass_for_the_dataset(
    cli, source, out, tmp_path, devices, folder
):
    dataset = devsim.generate("S7", source=source, out=tmp_path / "dataset").out
    assert "still describe" in cli("apply", "--device", devices, dataset, out).stderr
    before = snapshot(out)
    for arguments in (
        ("generate", "--device=S7", "--source", source, "--out", out / folder),
        ("rebuild", out / folder, "--source", source, "--out", tmp_path / "again"),
    ):
        assert "was made by `devsim apply`" in cli(*arguments, ok=False).stderr
    assert snapshot(out) == before
    assert devsim.generate("S7", source=source, out=out / "new").rendered
    assert not devsim.generate("S7", source=source, out=out / "new").rendered


def test_shards_and_worker_processes_give_the_same_bytes(corpus, whole, out, monkeypatch):
    assert not devsim.apply(DEVICES, corpus, out, shard="2/2", jobs=3).listed
    monkeypatch.setattr("devsim.render.renderer._SERIAL_PER_FILE", 1)
    assert devsim.apply(DEVICES, corpus, out, shard="1/2", jobs=2).listed
    assert snapshot(out) == whole


def test_dask_gives_the_same_bytes(corpus, whole, out):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        devsim.apply(DEVICES, corpus, out, scheduler=cluster.scheduler_address)
    assert snapshot(out) == whole


def test_a_write_that_fails_for_room_loses_nothing(corpus, whole, out):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    with start("apply", "--device", DEVICES, corpus, out, preexec_fn=little_room) as process:
        output = process.communicate()[0]
    assert process.returncode == 1
    assert f"{out}: File too large" in output
    assert "Traceback" not in output
    assert snapshot(out, hidden=False).items() < whole.items()
    devsim.apply(DEVICES, corpus, out)
    assert snapshot(out) == whole


@pytest.mark.parametrize("extension", ["wav", "aiff", "mp3", "m4a"])
def test_a_full_disk_is_named_as_the_cause(cli, corpus, tmp_path, monkeypatch, extension):
    if not os.path.exists("/dev/full"):
        pytest.skip("needs /dev/full")
    monkeypatch.setattr("devsim.render.renderer.partial_path", lambda _: type(corpus)("/dev/full"))
    result = cli("apply", "--device=S7", corpus / "0/0.wav", tmp_path / f"x.{extension}", ok=False)
    assert "The disk is full" in result.stderr
    assert not any(tmp_path.iterdir())


def test_a_second_run_into_a_busy_folder_is_refused(source, out):
    rival = ShardLock(out / ".devsim-apply", Shard())
    with rival.records_locked():
        rival.take()
    with pytest.raises(devsim.DevsimError, match="Another devsim run"):
        devsim.apply("S7", source, out)
    rival.release()
    assert devsim.apply("S7", source, out).listed


def test_two_racing_runs_leave_one_good_tree(corpus, whole, out):
    runs = [start("apply", "--device", DEVICES, corpus, out) for _ in range(2)]
    for run, output in [(run, run.communicate()[0]) for run in runs]:
        assert run.returncode == 0 or "Another devsim run" in output
    assert snapshot(out) == whole


def test_a_rerun_follows_the_source_and_spares_what_a_user_changed(cli, source, out):
    first, second, third, *_ = (f"audio/{path.name}" for path in sorted(source.glob("audio/*")))
    devsim.apply("S7", source, out)
    before = snapshot(out)
    os.truncate(out / first, 1000)
    (out / second).unlink()
    assert devsim.apply("S7", source, out, dry_run=True).rendered == 2
    assert devsim.apply("S7", source, out).rendered == 2
    assert snapshot(out) == before
    for name in ("meta.csv", first):
        (out / name).write_text("mine")
        assert name in cli("apply", "--device=S7", source, out, ok=False).stderr
        assert (out / name).read_text() == "mine"
        (out / name).unlink()
    write_clip(source / second, noise(seed=99))
    (source / third).unlink()
    assert f"not deleted: {third}" in cli("apply", "--device=S7", source, out).stderr
    assert {name for name, d in snapshot(out, hidden=False).items() if before[name] != d} == {
        second
    }


def test_what_would_harm_a_source_or_mix_two_runs_is_refused(cli, source, out, tmp_path):
    devsim.apply("S7", source, out)
    other = write_clip(tmp_path / "other/x.wav").parent
    shutil.copytree(source, tmp_path / "copy")
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/audio").symlink_to(source / "audio")
    before = snapshot(tmp_path)
    for arguments, message in [
        ((source, source), "inside the source"),
        ((source, source / "audio/s7"), "inside the source"),
        ((source, tmp_path), "lies inside OUT"),
        ((source, tmp_path / "linked"), "is a file or a link"),
        ((tmp_path / "linked", source / "audio/more"), "inside the source"),
        ((source, tmp_path / "copy"), "did not write"),
        ((source, tmp_path / "x.wav"), "must be one too"),
        ((source, out, "--seed=1"), "--seed is 0 there and 1 here"),
        ((other, out), "another source"),
        ((source, out, "--gain-db=nan"), "--gain-db is nan"),
        ((source, out, "--format=xyz"), "give one of wav"),
    ]:
        assert message in cli("apply", "--device=S7", *arguments, ok=False).stderr
    assert snapshot(tmp_path) == before


def test_input_past_a_limit_is_refused_before_any_work(source, out, monkeypatch):
    write_clip(source / "slow.wav", rate=500)
    assert "sample rate is 500" in devsim.apply("S7", source, out.with_name("o")).failures[0]
    monkeypatch.setattr("devsim.dataset.mirror.MAX_ROWS", 20)
    with pytest.raises(devsim.DevsimError, match="number of files to make is 36"):
        devsim.apply("S1,S2", source, out)
    monkeypatch.setattr("devsim.source.tree.MAX_ROWS", 10)
    with pytest.raises(devsim.DevsimError, match="over 10 files, the limit"):
        devsim.apply("S7", source, out)
    assert not out.exists()


def test_a_device_with_a_codec_leaves_nothing_to_report_at_exit(tmp_path):
    clip = write_clip(tmp_path / "x.wav")
    process = start("apply", "--device", "video_call", clip, tmp_path / "y.wav")
    assert "leaked" not in str(process.communicate())
    assert process.returncode == 0
