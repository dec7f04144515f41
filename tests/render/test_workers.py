"""When rendering is worth worker processes."""

import numpy as np
import pytest

import devsim
from tests.builders import write_clip

RATE = 48_000


class ChosenError(Exception):
    """Ends a run as soon as its kind of worker is known."""


@pytest.mark.parametrize(
    ("device", "files", "wanted"),
    [("voice_note", 2, True), ("field_logger", 2, False), ("voice_note", 1, False)],
)
def test_processes_are_for_codecs_on_several_files(tmp_path, monkeypatch, device, files, wanted):
    def choose(*_, processes, **__):
        raise ChosenError(processes)

    monkeypatch.setattr("devsim.render.renderer.parallel_map", choose)
    monkeypatch.setattr("devsim.render.renderer._SECONDS_WORTH_PROCESSES", 0.02)
    for number in range(files):
        write_clip(tmp_path / f"s/{number}.wav", np.zeros(10 * RATE), RATE)
    with pytest.raises(ChosenError) as chosen:
        devsim.apply(device, tmp_path / "s", tmp_path / "o", jobs=2, headroom=False)
    assert chosen.value.args == (wanted,)
