"""Every kind of file is read whole, on its own samples, or is refused."""

import logging
import struct
import subprocess
import sys

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import devsim
from devsim.errors import AudioError
from devsim.files.audio_reader import ALL_CHANNELS, AudioFile, find_audio, read_audio
from tests.builders import noise, tau_corpus, write_clip
from tests.files.media import chirp, decode, encode

RATE = 48000
SOUND = chirp(2, RATE)


def by_soundfile(**options):
    return lambda path: write_clip(path, SOUND, RATE, **options)


def by_pyav(**options):
    return lambda path: encode(path, SOUND, RATE, kbps=192, **options)


WHOLE = {
    "x.mp3": by_pyav(),
    "x.m4a": by_pyav(),
    "lossless.m4a": by_pyav(codec="alac"),
    "x.opus": by_pyav(),
    "x.webm": by_pyav(),
    "video.mp4": by_pyav(codec="aac", video=True),
    "video.mov": by_pyav(codec="pcm_s16le", video=True),
    "video.mkv": by_pyav(codec="pcm_u8", video=True),
    "flac.ogg": by_pyav(codec="flac"),
    "vorbis.ogg": by_soundfile(),
    "x.caf": by_soundfile(),
    "x.au": by_soundfile(),
    "x.aifc": by_soundfile(format="AIFF", subtype="FLOAT"),
    "x.bwf": by_soundfile(format="WAV"),
    "x.sph": by_soundfile(format="NIST"),
    "really_m4a.wav": by_pyav(codec="aac", muxer="ipod"),
    "really_wav.mp3": by_soundfile(format="WAV"),
    "piped.wav": by_pyav(codec="pcm_s24le", muxer="wav", piped=True),
    "piped.rf64": by_pyav(codec="pcm_s16le", muxer="wav", piped=True, rf64="always"),
    "piped.w64": by_pyav(codec="pcm_f32le", muxer="w64", piped=True),
    "piped.aiff": by_pyav(codec="pcm_s16be", muxer="aiff", piped=True),
    "piped.au": by_pyav(codec="pcm_s16be", muxer="au", piped=True),
    "piped.caf": by_pyav(codec="pcm_s16le", muxer="caf", piped=True),
    "piped.flac": by_pyav(codec="flac", muxer="flac", piped=True),
    "piped.webm": by_pyav(muxer="webm", piped=True),
}


def error_db(found, expected):
    return 10 * np.log10(np.mean((found - expected) ** 2) / np.mean(expected**2) + 1e-30)


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_beside_a_wav_is_read_with_its_length_and_no_delay(tmp_path, name):
    WHOLE[name](tmp_path / "in" / name)
    write_clip(tmp_path / "in/other.wav")
    summary = devsim.generate("A", source=tmp_path / "in", out=tmp_path / "out", rate=RATE)
    assert (summary.failures, summary.rendered) == ([], 2)
    found = soundfile.read(tmp_path / f"out/audio/{name.partition('.')[0]}-a.wav")[0]
    assert len(found) == len(SOUND)
    assert error_db(found, SOUND) < -20  # a shift of one sample gives -13 dB
    with AudioFile(tmp_path / "in" / name) as audio:
        assert audio.frames == len(SOUND)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mp3.wav", {"codec": "libmp3lame"}),
        ("x.aac", {}),
        ("x.wma", {}),
        ("piped.mp3", {"muxer": "mp3", "piped": True}),
    ],
)
def test_a_file_that_declares_no_delay_gives_all_that_decodes(tmp_path, name, options):
    path = encode(tmp_path / name, SOUND, RATE, **options)
    np.testing.assert_array_equal(read_audio(path)[0], decode(path))


@pytest.mark.parametrize("seconds", [0.02, 0.5, 1, 2, 6])
def test_a_vorbis_clip_of_any_length_ends_on_its_last_sample(tmp_path, seconds):
    path = write_clip(tmp_path / "x.ogg", chirp(seconds, RATE), RATE)
    np.testing.assert_allclose(read_audio(path)[0], soundfile.read(path)[0], atol=1e-5)


def test_tags_with_pictures_at_either_end_of_an_mp3_change_nothing(tmp_path):
    path = encode(tmp_path / "x.mp3", SOUND, RATE, id3v2_version="0")
    expected, picture = decode(path), np.random.default_rng(0).bytes(1 << 21)
    opening = b"ID3\3\0\0\1\0\0\0" + picture
    closing = picture + struct.pack("<8s4I8x", b"APETAGEX", 2000, len(picture) + 32, 1, 0)
    path.write_bytes(opening + path.read_bytes() + closing + b"TAG" + bytes(125))
    np.testing.assert_array_equal(read_audio(path)[0], expected)


@pytest.mark.parametrize("kind", ["m4a", "webm"])
def test_a_tag_that_is_not_utf_8_changes_nothing(tmp_path, kind):
    path = encode(tmp_path / f"x.{kind}", chirp(1, 48_000), 48_000)
    expected, data = read_audio(path)[0].copy(), path.read_bytes()
    assert b"Lavf" in data
    path.write_bytes(data.replace(b"Lavf", "café".encode("latin-1")))
    np.testing.assert_array_equal(read_audio(path)[0], expected)


def test_gsm_in_wav_is_read(tmp_path):
    path = write_clip(tmp_path / "x.wav", chirp(2, 8000), 8000, subtype="GSM610")
    np.testing.assert_array_equal(read_audio(path)[0], soundfile.read(path, 16000)[0])


def test_amr_is_read(tmp_path):
    (tmp_path / "x.amr").write_bytes(b"#!AMR\n" + 50 * (b"\x3c" + bytes(range(31))))
    samples, rate = read_audio(tmp_path / "x.amr")
    assert (len(samples), rate) == (50 * 160, 8000)


@pytest.mark.parametrize("channels", [2, 6, 8])
@pytest.mark.parametrize("codec", ["pcm_s16le", "wavpack"])
def test_channels_stay_apart_whether_packed_or_planar(tmp_path, codec, channels):
    sound = noise(0.5, channels=channels)
    path = encode(tmp_path / ("x.wv" if codec == "wavpack" else "x.mka"), sound, codec=codec)
    np.testing.assert_allclose(read_audio(path, channel=ALL_CHANNELS)[0], sound, atol=2**-7)


@pytest.mark.parametrize("quiet_first", [True, False])
def test_a_variable_rate_mp3_with_no_table_has_the_length_that_decodes(tmp_path, quiet_first):
    parts = [
        encode(tmp_path / "part.mp3", noise(20), kbps=kbps, write_xing="0", id3v2_version="0")
        .read_bytes()
        for kbps in ((32, 256) if quiet_first else (256, 32))
    ]  # fmt: skip
    (tmp_path / "in").mkdir()
    (path := tmp_path / "in/x.mp3").write_bytes(b"".join(parts))
    summary = devsim.generate("S7", source=path.parent, out=tmp_path / "out", segment_seconds=10)
    assert (summary.failures, summary.rendered) == ([], 4)
    with AudioFile(path) as audio:
        assert audio.frames == len(decode(path))


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize("kind", ["flac", "wav", "mp3", "opus", "m4a"])
def test_pieces_from_the_segment_muxer_are_read(tmp_path, kind, copied):
    codec = {"flac": "flac", "wav": "pcm_s16le"}.get(kind)
    whole = encode(tmp_path / f"whole.{kind}", chirp(5, RATE), RATE, codec)
    pattern = tmp_path / f"piece%d.{kind}"
    if copied:
        options = {"segment_time": "2"}
        with (
            av.open(whole) as media,
            av.open(pattern, "w", "segment", container_options=options) as out,
        ):
            track = out.add_stream_from_template(media.streams.audio[0])
            for packet in filter(lambda packet: packet.size, media.demux()):
                packet.stream = track
                out.mux(packet)
    else:
        encode(pattern, chirp(5, RATE), RATE, codec, muxer="segment", segment_time="2")
    pieces = [read_audio(tmp_path / f"piece{number}.{kind}")[0] for number in range(3)]
    if codec:
        np.testing.assert_array_equal(np.concatenate(pieces), read_audio(whole)[0])
    assert sum(map(len, pieces)) == pytest.approx(5 * RATE, rel=0.02)


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "PCM_U8"])
@pytest.mark.parametrize("size", [0, 6000, 0x7FFFF000, 0x80000000, 0xFFFFFFFF])
def test_a_wav_whose_size_was_never_written_is_read_to_its_end(tmp_path, size, subtype):
    path = write_clip(tmp_path / "x.wav", noise(channels=2), subtype=subtype)
    expected, data = soundfile.read(path, dtype="float32")[0], bytearray(path.read_bytes())
    data[4:8], data[40:44] = struct.pack("<I", min(size + 36, 0xFFFFFFFF)), struct.pack("<I", size)
    path.write_bytes(data + b"\1")  # part of one more sample
    np.testing.assert_array_equal(read_audio(path, channel=ALL_CHANNELS)[0], expected)


@pytest.mark.parametrize(
    "tail",
    [
        b"ID3\3\0\0\0\1\0\0" + b"x" * 16384,
        b"LIST" + struct.pack("<I", 9000) + b"x" * 9000,
        bytes(9000),
    ],
    ids=["id3", "chunk", "padding"],
)
def test_what_follows_a_wav_is_not_taken_for_sound(tmp_path, tail):
    path = write_clip(tmp_path / "x.wav")
    expected = soundfile.read(path, dtype="float32")[0]
    path.write_bytes(path.read_bytes() + tail)
    np.testing.assert_array_equal(read_audio(path)[0], expected)


@pytest.mark.parametrize("kind", ["wav", "rf64", "aiff", "flac"])
def test_a_cut_file_is_named_whatever_its_tags(tmp_path, kind):
    path = tmp_path / f"x.{kind}"
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        file.title = file.artist = file.comment = file.copyright = "a long story " * 70
        file.write(noise(2))
    path.write_bytes(path.read_bytes()[:-20_000])
    with pytest.raises(AudioError, match="truncated"):
        read_audio(path)


@pytest.fixture(scope="module")
def declaring(tmp_path_factory):
    """Files that say how much they hold."""
    folder, sound = tmp_path_factory.mktemp("declaring"), noise(3, RATE)
    return [
        *(write_clip(folder / f"x.{kind}", sound, RATE) for kind in ("wav", "w64", "aiff", "au")),
        *(write_clip(folder / f"x.{kind}", sound, RATE) for kind in ("caf", "nist", "flac", "ogg")),
        *(encode(folder / f"x.{kind}", sound, RATE) for kind in ("mp3", "m4a", "opus", "webm")),
        encode(folder / "fast.m4a", sound, RATE, movflags="faststart"),
    ]


@given(share=st.floats(0.11, 0.93))
def test_a_file_cut_anywhere_is_named_as_truncated(declaring, share):
    for path in declaring:
        data = path.read_bytes()
        (cut := path.with_name("cut")).write_bytes(data[: int(share * len(data))])
        with pytest.raises(AudioError, match="truncated"):
            read_audio(cut)


@given(data=st.data())
def test_a_damaged_header_gives_audio_or_a_message(declaring, data):
    for path in declaring:
        content = bytearray(path.read_bytes())
        for place in data.draw(st.lists(st.integers(4, 90), min_size=1, max_size=3)):
            content[place] = data.draw(st.sampled_from([0, 1, 0x7F, 0xFF]))
        (damaged := path.with_name("damaged")).write_bytes(content)
        try:
            outcome = np.isfinite(read_audio(damaged, channel="1")[0]).all()
        except AudioError as error:
            outcome = str(damaged) in str(error)
        assert outcome


@pytest.mark.parametrize("kind", ["ogg", "opus"])
def test_a_chained_ogg_gives_each_link_as_it_would_alone(tmp_path, kind):
    write = write_clip if kind == "ogg" else encode
    links = [write(tmp_path / f"{n}.{kind}", noise(n, RATE, seed=n), RATE) for n in (1, 2)]
    (tmp_path / "chain").write_bytes(b"".join(link.read_bytes() for link in links))
    expected = np.concatenate([decode(link) for link in links])
    np.testing.assert_array_equal(read_audio(tmp_path / "chain")[0], expected)


def test_joined_mp3s_give_all_of_their_audio(tmp_path):
    path = write_clip(tmp_path / "x.mp3", noise(3))
    path.write_bytes(2 * path.read_bytes())
    assert len(read_audio(path)[0]) == pytest.approx(6 * 44100, abs=4 * 1152)


@pytest.mark.parametrize("kind", ["wav", "aiff", "flac", "mp3", "m4a", "webm"])
def test_other_joined_files_are_refused(tmp_path, kind):
    write = write_clip if kind in ("wav", "aiff", "flac") else encode
    path = write(tmp_path / f"x.{kind}", SOUND, RATE)
    path.write_bytes(2 * path.read_bytes())
    with pytest.raises(AudioError, match="joined"):
        read_audio(path)


@pytest.mark.parametrize("second", [(noise(1), 22050), (noise(1, channels=2), 44100)])
@pytest.mark.parametrize("kind", ["ogg", "mp3"])
def test_a_rate_or_channels_that_change_midway_are_refused(tmp_path, kind, second):
    path = tmp_path / f"x.{kind}"
    path.write_bytes(
        write_clip(path, noise(1)).read_bytes() + write_clip(path, *second).read_bytes()
    )
    with pytest.raises(AudioError, match="joined"):
        read_audio(path)


@pytest.mark.parametrize("kind", ["mp3", "opus"])
def test_a_hole_in_the_middle_is_refused_since_it_would_shift_the_rest(tmp_path, kind):
    path = encode(tmp_path / f"x.{kind}", noise(9, RATE), RATE)
    data = path.read_bytes()
    path.write_bytes(data[:30_000] + bytes(5000) + data[35_000:])
    with pytest.raises(AudioError, match=r"corrupt|truncated"):
        read_audio(path)


@given(
    st.sampled_from(["WAV", "WAVEX", "RF64", "W64"]),
    st.sampled_from(["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT"]),
    st.integers(1, 3),
    st.integers(0, 479),
)
def test_wavs_are_read_as_libsndfile_reads_them(tmp_path_factory, kind, subtype, channels, start):
    path = tmp_path_factory.mktemp("wav") / "x.wav"
    samples = np.random.default_rng(start).uniform(-1, 1, (481, channels))
    soundfile.write(path, samples, RATE, subtype, format=kind)
    expected = soundfile.read(path, start=start, dtype="float32", always_2d=True)[0]
    with AudioFile(path) as audio:
        assert (audio.container, audio.subtype, audio.frames) == (kind, subtype, 481)
    np.testing.assert_array_equal(read_audio(path, channel=ALL_CHANNELS, start=start)[0], expected)


def test_a_video_with_no_sound_is_no_clip_of_a_folder(tmp_path):
    encode(tmp_path / "slides.mp4", None, video=True)
    encode(tmp_path / "talk.mp4", SOUND, RATE, "aac", video=True)
    assert find_audio(tmp_path) == ["talk.mp4"]


def test_a_video_with_no_sound_is_named_as_one(tmp_path):
    with pytest.raises(AudioError, match="video with no sound"):
        AudioFile(encode(tmp_path / "x.mp4", None, video=True))


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile real.mp3\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nreal.mp3\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    encode(tmp_path / "real.mp3", SOUND, RATE)
    (tmp_path / "list.mp3").write_text(text)
    with pytest.raises(AudioError, match="not audio"):
        AudioFile(tmp_path / "list.mp3")


@pytest.mark.parametrize("name", ["12:30 walk.m4a", "concat:x.m4a", "100%d.m4a"])
def test_a_name_is_never_taken_for_a_protocol_or_a_pattern(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    path = encode(tmp_path / "x.m4a", SOUND, RATE).rename(name)
    assert len(read_audio(path)[0]) == len(SOUND)


@pytest.mark.parametrize("packing", ["sign extended", "zero padded", "high bytes"])
def test_24_bits_in_four_bytes_keep_their_level(tmp_path, packing):
    codes = np.rint(noise(channels=2) * 2**23).astype("<i4")
    words = {"sign extended": codes, "zero padded": codes & 0xFFFFFF, "high bytes": codes << 8}
    header = struct.pack(
        "<4sI4s4sIHHIIHH4sI", b"RIFF", 36 + codes.nbytes, b"WAVE",
        b"fmt ", 16, 1, 2, RATE, 8 * RATE, 8, 24, b"data", codes.nbytes,
    )  # fmt: skip
    (tmp_path / "x.wav").write_bytes(header + words[packing].tobytes())
    found = read_audio(tmp_path / "x.wav", channel=ALL_CHANNELS)[0]
    np.testing.assert_array_equal(found, codes / 2**23)


@pytest.mark.parametrize("name", ["x.wav", "x.m4a"])
@pytest.mark.parametrize(("gain", "seconds"), [(-1, 1), (-0.9, 1), (-1, 13)])
def test_channels_that_cancel_are_refused_until_one_is_picked(cli, tmp_path, name, gain, seconds):
    write = write_clip if name.endswith("wav") else encode
    write(tmp_path / "in" / name, np.outer(chirp(seconds), [1, gain]))
    arguments = ["generate", "--device=A,S7", "--source", tmp_path / "in", "--out", tmp_path / "o"]
    refusal = cli(*arguments, ok=False).stderr
    assert all(word in refusal for word in (name, "cancel", "--channel"))
    assert not list(tmp_path.glob("o/audio/*"))
    cli(*arguments, "--channel", "left")
    assert soundfile.read(tmp_path / "o/audio/x-a.wav")[0].std() > 0.2


@pytest.mark.parametrize(
    "sound",
    [
        noise(channels=2),
        noise(channels=2) @ [[0.4, 0.4], [1, -1]],
        np.outer(noise(), [1] + [0] * 31),
        np.zeros((999, 2)),
        np.outer(noise(level=0.001), [1, 1]) + np.array([0.1, -0.1]),
    ],
    ids=["unrelated", "very wide", "one of many", "silence", "opposite offsets"],
)
def test_wide_stereo_and_silence_are_mixed(tmp_path, sound):
    found = read_audio(write_clip(tmp_path / "x.wav", sound))[0]
    np.testing.assert_allclose(found, sound.mean(axis=1), atol=1e-6)


def test_training_refuses_channels_that_cancel(tmp_path):
    from devsim.baselines.extraction import read_clip

    with pytest.raises(AudioError, match="`channel="):
        read_clip(write_clip(tmp_path / "x.wav", np.outer(noise(), [1, -1])), 16000, "mean")


def test_files_that_are_passed_over_are_counted_by_kind_in_one_line(cli, tmp_path):
    write_clip(tmp_path / "in/dog/x.wav")
    for name in ("dog/a.jpg", "dog/b.JPG", "dog/take", "c.mid", ".DS_Store", "README.md"):
        (tmp_path / "in" / name).touch()
    said = cli(
        "generate", "--device=A", "--source", tmp_path / "in", "--out", tmp_path / "o"
    ).stderr
    (line,) = [line for line in said.splitlines() if "Passed over" in line]
    assert "4 file(s)" in line
    assert line.endswith("2 .jpg, 1 .mid, 1 with no extension.")
    assert "Passed over" not in cli("verify", tmp_path / "o").output


def test_a_tau_folder_passes_nothing_over(tmp_path, caplog):
    source = tau_corpus(tmp_path / "tau")
    (source / "meta.csv").unlink()
    (source / "LICENSE").touch()
    with caplog.at_level(logging.INFO, "devsim"):
        assert find_audio(source)
    assert not caplog.records


def test_a_broken_link_is_named_as_one(cli, tmp_path):
    write_clip(tmp_path / "in/good.wav")
    (tmp_path / "in/lost.wav").symlink_to("nowhere.wav")
    arguments = ["generate", "--device=A", "--source", tmp_path / "in", "--out", tmp_path / "o"]
    refusal = cli(*arguments, ok=False).stderr
    assert all(words in refusal for words in ("broken link", "lost.wav -> nowhere.wav"))


def test_wav_and_flac_are_read_without_importing_pyav(tmp_path):
    for name in ("a.wav", "b.flac"):
        write_clip(tmp_path / "in" / name)
    code = (
        "import sys, devsim; devsim.generate('A', source=sys.argv[1], out=sys.argv[2]);"
        "sys.exit('av' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "in", tmp_path / "out"], check=True)
