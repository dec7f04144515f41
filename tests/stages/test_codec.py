"""Codecs against their libraries' own files, and their bit rates and losses."""

import io
import weakref

import av
import numpy as np
import pytest
import soundfile
from scipy.signal import correlate, lfilter, welch

from devsim.errors import DevsimError
from devsim.stages.codec import CODECS, Codec
from devsim.stages.stage import ClipContext
from tests.stages.running import context, level_db, run, white


def voiced(seconds, rate):
    return np.float32(lfilter([0.5], [1, -0.9], white(seconds, rate)))


def pcm(samples):
    return np.rint(samples * 32_768).astype(np.int16)


def through_file(samples, rate, container, encoder, kbps, options):
    """Write a real file with FFmpeg's muxer, and read it back."""
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(encoder, rate, options, layout="mono", bit_rate=kbps * 1000)
        stream.format = {"libopus": "flt", "libmp3lame": "fltp"}.get(encoder, stream.format)
        whole = stream.format.name == "s16"
        frame = av.AudioFrame.from_ndarray(
            (pcm(samples) if whole else samples)[None], stream.format.name, "mono"
        )
        frame.sample_rate, frame.pts = rate, 0
        output.mux(stream.encode(frame) + stream.encode(None))
    with av.open(io.BytesIO(file.getvalue()), "r", container) as source:
        decoded = np.concatenate([frame.to_ndarray()[0] for frame in source.decode(audio=0)])
    return decoded / 32_768 if whole else decoded


@pytest.mark.parametrize(
    ("codec", "container", "encoder", "options", "delay"),
    [
        (Codec("aac", 64), "mp4", "aac", {"aac_coder": "fast"}, 0),
        (Codec("mp3", 64), "mp3", "libmp3lame", {"compression_level": "7"}, 0),
        (Codec("opus", 32), "ogg", "libopus", {"compression_level": "2"}, 0),
        (Codec("g722"), "g722", "g722", {}, 22),
        (Codec("sbc"), "sbc", "sbc", {}, 73),
        (Codec("mulaw"), "wav", "pcm_mulaw", {}, 0),
        (Codec("alaw"), "wav", "pcm_alaw", {}, 0),
    ],
)
def test_a_codec_gives_what_a_file_of_it_holds(codec, container, encoder, options, delay):
    kbps, rate = codec.operating_point
    samples = voiced(2, rate)
    expected = through_file(samples, rate, container, encoder, int(kbps), options)[delay:][:rate]
    error = run(codec, samples, rate)[:rate] - expected
    # The file's Opus goes through FFmpeg's own decoder, and not through libopus's.
    assert level_db(error) < level_db(samples[:rate] - expected) - 40


def test_gsm_gives_what_a_file_of_it_holds():
    samples, file = voiced(20, 8000), io.BytesIO()
    soundfile.write(file, pcm(samples), 8000, "GSM610", format="AIFF")
    file.seek(0)
    with soundfile.SoundFile(file) as source:
        assert np.array_equal(pcm(run(Codec("gsm"), samples, 8000)), source.read(160_000, "int16"))


EDGES = [
    (name, kbps, rate)
    for name, abilities in CODECS.items()
    for rate, possible in abilities.kbps.items()
    for kbps in {possible[0], possible[-1]}
]


@pytest.mark.parametrize(("name", "kbps", "rate"), EDGES)
def test_the_least_and_greatest_bit_rates_work_without_delay(name, kbps, rate, capfd):
    samples = voiced(1, rate)
    output = run(Codec(name, kbps, rate), samples, rate)
    lag = correlate(output, samples).argmax() - (rate - 1)
    assert abs(lag) <= (rate // 16_000 if kbps == 6 else 0)
    assert level_db(output) == pytest.approx(level_db(samples), abs=4)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("kbps", [128, 320])
def test_a_long_mp3_keeps_its_end(kbps):
    samples = voiced(10, 44_100)
    error = run(Codec("mp3", kbps), samples, 44_100) - samples
    assert level_db(error[-44_100:]) == pytest.approx(level_db(error[44_100:88_200]), abs=1)


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("aac", 32, 96), ("mp3", 32, 96), ("opus", 24, 64), ("sbc", 32, 80), ("g722", 48, 64)],
)
def test_more_bits_give_less_error(name, low, high):
    samples = voiced(1, 16_000)
    coarse, fine = (level_db(run(Codec(name, k), samples, 16_000) - samples) for k in (low, high))
    assert fine < coarse - 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"name": "amr"}, "give one of aac, alaw, g722"),
        ({"name": "opus", "kbps": 2}, "opus cannot do.*Give 6 to 256"),
        ({"name": "mp3", "kbps": 50}, "Give 32, 40, 48"),
        ({"name": "mp3", "kbps": 16, "rate_hz": 44_100}, "cannot do at 44,100 Hz"),
        ({"name": "aac", "kbps": 900}, "Give 8 to 288"),
        ({"name": "mulaw", "kbps": 32}, "Give 64"),
        ({"name": "gsm", "rate_hz": 16_000}, "Give 8000"),
        ({"name": "opus", "packet_ms": 30}, "multiple of 20"),
    ],
)
def test_what_a_codec_cannot_do_is_refused(keys, message):
    with pytest.raises(DevsimError, match=message):
        Codec(**keys)


@pytest.mark.parametrize("name", CODECS)
def test_over_range_samples_saturate_and_do_not_wrap(name):
    wave = np.sin(2 * np.pi * 200 * np.arange(16_000) / 16_000)
    output = run(Codec(name), 30 * wave, 16_000)
    assert np.corrcoef(output, np.sign(wave))[0, 1] > 0.9
    assert level_db(output) < 1


@pytest.mark.parametrize("name", ["gsm", "sbc"])
def test_a_codec_keeps_its_own_band_at_any_rate(name):
    edge_hz = Codec(name).operating_point[1] / 2
    for rate in (22_050, 48_000):
        hz, density = welch(run(Codec(name), white(1, rate), rate), rate, nperseg=1024)
        assert density[hz > 1.1 * edge_hz].max() < 1e-4 * density[hz < 0.8 * edge_hz].mean()


def silent_packets(codec, **fields):
    packets = run(codec, voiced(20, 8000), 8000, **fields).reshape(-1, 160)
    return ~packets[:, 16:-16].any(axis=1)


def test_lost_packets_are_silent_counted_and_differ_by_clip_but_not_by_channel():
    codec = Codec("alaw", loss_percent=10)
    lost = silent_packets(codec)
    processor = codec.start(context(8000))
    processor.process(voiced(20, 8000), True)
    assert processor.statistics() == {"lost_packets": lost.sum()}
    assert lost.mean() == pytest.approx(0.1, abs=0.03)
    assert np.array_equal(lost, silent_packets(codec, channel=1))
    assert not np.array_equal(lost, silent_packets(codec, key="other"))


def test_opus_conceals_the_packets_that_it_loses():
    samples = voiced(20, 8000)
    lost = silent_packets(Codec("alaw", loss_percent=5))
    output = run(Codec("opus", 16, loss_percent=5), samples, 8000).reshape(-1, 160)
    error = output - run(Codec("opus", 16), samples, 8000).reshape(-1, 160)
    assert level_db(error[lost]) > level_db(error[~lost]) + 6
    assert level_db(output[lost]) > level_db(samples) - 10


def test_a_codec_names_its_libraries():
    assert Codec("opus").libraries()["av"] == av.__version__
    assert Codec("gsm").libraries()["libsndfile"] == soundfile.__libsndfile_version__


def test_a_codec_is_freed_with_its_clip_without_waiting_for_the_collector():
    processor = Codec("opus", loss_percent=5).start(ClipContext(16_000, 0, "d", "", "k"))
    processor.process(np.zeros(1600, np.float32), last=True)
    alive = weakref.ref(processor)
    del processor
    assert alive() is None
