"""The lengths of lossy files, which planning learns without decoding them."""

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import devsim
from devsim.files import audio_stream
from devsim.files.audio_reader import frames_and_rate, read_audio
from tests.files.media import chirp, encode

KINDS = {
    "a.mp3": {},
    "bare.mp3": {"write_xing": "0"},
    "piped.mp3": {"piped": True, "muxer": "mp3"},
    "a.m4a": {},
    "unedited.m4a": {"use_editlist": "0"},
    "fragments.m4a": {"movflags": "frag_keyframe+empty_moov", "frag_duration": "200000"},
    "video.mp4": {"codec": "aac", "video": True},
}


def assert_length_is_what_decodes(path):
    samples, rate = read_audio(path)
    assert frames_and_rate(path) == (len(samples), rate)


@settings(max_examples=40)
@given(
    name=st.sampled_from(sorted(KINDS)),
    rate=st.sampled_from([8000, 22_050, 48_000]),
    frames=st.integers(2000, 12_000) | st.integers(12_000, 40_000),
)
def test_a_length_is_that_of_the_samples_that_decode(tmp_path_factory, name, rate, frames):
    path = tmp_path_factory.mktemp("length") / name
    assert_length_is_what_decodes(encode(path, chirp(frames / rate, rate), rate, **KINDS[name]))


@pytest.mark.parametrize("name", ["a.mp3", "bare.mp3", "a.m4a"])
def test_a_length_needs_no_whole_decode(tmp_path, monkeypatch, name):
    path = encode(tmp_path / name, chirp(3), **KINDS[name])
    frames = len(read_audio(path)[0])
    monkeypatch.delattr(audio_stream, "_as_array")
    assert frames_and_rate(path) == (frames, 44_100)


@pytest.mark.parametrize("options", [{}, {"write_xing": "0", "id3v2_version": "0"}])
@pytest.mark.parametrize("between", [b"", b"TAG" + bytes(125)])
def test_joined_mp3s_have_the_length_that_decodes(tmp_path, options, between):
    part = encode(tmp_path / "part.mp3", chirp(1), **{"id3v2_version": "0", **options}).read_bytes()
    (tmp_path / "joined.mp3").write_bytes(part + between + part)
    assert_length_is_what_decodes(tmp_path / "joined.mp3")


def test_an_mp3_that_stops_within_a_packet_has_the_length_that_decodes(tmp_path):
    path = encode(tmp_path / "a.mp3", chirp(2), write_xing="0")
    path.write_bytes(path.read_bytes()[:-100])
    assert_length_is_what_decodes(path)


@pytest.mark.parametrize("hidden", [3000, 9000, 30_000])
def test_what_an_edit_list_hides_is_not_counted(tmp_path, hidden):
    path = tmp_path / "edited.m4a"
    with av.open(encode(tmp_path / "a.m4a", chirp(2))) as whole, av.open(path, "w") as edited:
        track = edited.add_stream_from_template(whole.streams.audio[0])
        for packet in whole.demux():
            if packet.size:
                packet.stream, packet.pts, packet.dts = track, *[packet.pts - hidden] * 2
                edited.mux(packet)
    assert_length_is_what_decodes(path)
    assert frames_and_rate(path)[0] < 2 * 44_100 - hidden + 1024


@pytest.mark.parametrize("kind", ["mp3", "m4a"])
def test_a_hole_that_counting_passes_over_is_named_in_rendering(tmp_path, kind):
    path = encode(tmp_path / f"source/holed.{kind}", chirp(6))
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 1500] = np.random.default_rng(0).bytes(1500)
    path.write_bytes(data)
    result = devsim.generate("S1", source=path.parent, out=tmp_path / "out", segment_seconds=1)
    assert result.failures
    assert all(path.name in message for message in result.failures)
    assert all(soundfile.info(p).frames == 44_100 for p in (tmp_path / "out/audio").glob("*.wav"))
