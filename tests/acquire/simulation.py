"""Hidden devices and their recordings, made with scipy in float64 and not by devsim's chain."""

import numba
import numpy as np
import soundfile
import soxr
from scipy import signal

import devsim
from devsim import Compressor

RATE = 16_000
COMPRESSOR = Compressor(-30, 3, 6, 4, 90, 3)


@numba.njit(cache=True)
def _smoothed(wanted, attack, release, state):
    smoothed = np.empty_like(wanted)
    for n, value in enumerate(wanted):
        pole = attack if value > state else release
        smoothed[n] = state = pole * state + (1 - pole) * value
    return smoothed


def record(samples, taps, compressor, rate=RATE):
    peak = np.abs(taps).argmax()
    linear = signal.oaconvolve(samples, taps)[peak : peak + len(samples)]
    if (c := compressor) is None:
        return linear
    over = 20 * np.log10(np.abs(linear) + 1e-30) - c.threshold_db
    in_knee = np.clip(over + c.knee_db / 2, 0, None) ** 2 / (2 * c.knee_db)
    wanted = (1 - 1 / c.ratio) * np.where(2 * over > c.knee_db, over, in_knee)
    poles = np.exp(-1000 / (np.array([c.attack_ms, c.release_ms]) * rate))
    reduction = _smoothed(wanted, *poles, _smoothed(wanted[: rate // 4], *poles, 0.0)[-1])
    return linear * 10 ** ((c.makeup_db - reduction) / 20)


def microphone(seed, rate=RATE):
    """A high-pass and a few random resonances, with about unit gain."""
    rng = np.random.default_rng(seed)
    taps = signal.lfilter(
        *signal.butter(2, rng.uniform(80, 200), "high", fs=rate), np.eye(1, 600)[0]
    )
    for hz in rng.uniform(400, 5000, 3):
        taps += rng.uniform(-0.7, 1.5) * signal.lfilter(*signal.iirpeak(hz, 2, fs=rate), taps)
    return at_unit_gain(taps, rate)


def at_unit_gain(taps, rate):
    gains = signal.freqz(taps, worN=np.geomspace(200, 4000, 400), fs=rate)[1]
    return taps / np.sqrt(np.mean(np.abs(gains) ** 2))


def scene(seed, seconds=3.0, level_dbfs=-26, *, take=0, rate=RATE):
    """Rumbling noise that swells and fades. Takes share the swell, but not the waveform."""
    length = round(seconds * rate)
    swell_db = np.random.default_rng(seed).normal(0, 5, round(seconds * 4))
    envelope = 10 ** (
        np.interp(np.linspace(0, len(swell_db), length), *zip(*enumerate(swell_db), strict=True))
        / 20
    )
    noise = signal.lfilter([1], [1, -0.9], np.random.default_rng([seed, take]).normal(size=length))
    samples = envelope * noise
    return samples / samples.std() * 10 ** (level_dbfs / 20)


def in_room(samples, rate):
    """A sound through a small loudspeaker, in a room that rings for 0.4 s, and its rate."""
    times = np.arange(rate // 2) / rate
    room = np.random.default_rng(0).normal(size=len(times)) * 10 ** (-3 * times / 0.4)
    room *= 0.5 / np.linalg.norm(room)
    room[0] = 1
    loudspeaker = signal.butter(4, [120, 14_000], "band", fs=rate, output="sos")
    return signal.oaconvolve(signal.sosfilt(loudspeaker, samples), room), rate


def heard(sound, start_seconds, drift_ppm, rate):
    """A sound on a recorder's own clock, in noise at -60 dBFS."""
    samples, own_rate = sound
    late = np.pad(samples, (round(start_seconds * own_rate), 0))
    arrived = soxr.resample(late, own_rate, rate * (1 + drift_ppm / 1e6))
    return arrived + np.random.default_rng(len(late)).normal(0, 10 ** (-60 / 20), len(arrived))


def write(path, samples, rate=RATE, subtype="PCM_24"):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, subtype)
    return path


def snr_db(truth, guess):
    return 10 * np.log10(np.sum(truth**2) / np.sum((truth - guess) ** 2))


def third_octaves(low_hz, high_hz):
    centres = 1000 * 2 ** (np.arange(-17, 14) / 3)
    return centres[(centres > 0.95 * low_hz) & (centres < 1.05 * high_hz)]


def bands_db(hz, power, centres):
    bands = [(hz >= c * 2 ** (-1 / 6)) & (hz < c * 2 ** (1 / 6)) for c in centres]
    return 10 * np.log10([power[band].mean() for band in bands])


def audio_bands_db(samples, rate, centres):
    return bands_db(*signal.welch(samples, rate, nperseg=rate // 4), centres)


def response_bands_db(taps, rate, centres):
    size = 2 * max(len(taps), rate)
    return bands_db(np.fft.rfftfreq(size, 1 / rate), np.abs(np.fft.rfft(taps, size)) ** 2, centres)


def word(seed):
    """A second that holds one vowel-like burst, in a quiet studio."""
    rng, times = np.random.default_rng(seed), np.arange(RATE) / RATE
    voice = signal.sawtooth(2 * np.pi * rng.uniform(90, 220) * (times + 0.1 * times**2))
    voice += rng.normal(0, 0.1, RATE)
    for hz in rng.uniform([300, 900, 2200], [800, 2000, 3500]):
        voice += 2 * signal.lfilter(*signal.iirpeak(hz, 5, fs=RATE), voice)
    voice *= np.exp(-(((times - rng.uniform(0.4, 0.6)) / 0.12) ** 2))
    return voice / voice.std() * 10 ** (rng.normal(-30, 1.5) / 20) + rng.normal(0, 1e-4, RATE)


def phones(data, room):
    """The first and second half of a room's (iPhone X, Galaxy S7) pairs of 0.5 s or more."""
    folder = data / "two-phones" / room
    names = sorted(file.name for file in (folder / "iphone_x").iterdir())
    pairs = [[soundfile.read(folder / p / n)[0] for p in ("iphone_x", "galaxy_s7")] for n in names]
    pairs = [pair for pair in pairs if len(pair[0]) >= RATE / 2]
    return pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]


def mean_log_mel_db(samples):
    from librosa.filters import mel

    power = np.abs(signal.stft(samples, nperseg=512, noverlap=352)[2]) ** 2
    filters = mel(sr=RATE, n_fft=512, n_mels=40, fmin=50, fmax=7400)
    return np.mean(10 * np.log10(filters @ power + 1e-15), axis=1)


def phones_error_db(pairs, correction_db=0):
    """The median pair's RMS difference in time-averaged log-mel spectra."""
    differences = [mean_log_mel_db(x) + correction_db - mean_log_mel_db(y) for x, y in pairs]
    return float(np.median(np.sqrt(np.mean(np.square(differences), axis=1))))


def spectrum_correction_db(sources, targets):
    """The ratio of mean log spectra: the plain baseline."""
    return np.subtract(*(np.mean([*map(mean_log_mel_db, s)], axis=0) for s in (targets, sources)))


def hidden_preset_errors(data, preset, work):
    """Hide a preset behind other clips, and compare the two devices' output on new ones.

    Returns the loud frames' error in each band, and the level of the match's pauses and its own.
    """
    files = sorted(data.glob("speech-commands/good/*/*.flac"))
    source, target, new = (
        [soundfile.read(file, dtype="float32")[0] for file in chosen]
        for chosen in (files[::5], files[1::5], files[2::10])
    )
    for side, clips in (("a", source), ("b", [preset.record(x, RATE, response=0) for x in target])):
        for n, clip in enumerate(clips):
            write(work / side / f"{n:04}.wav", np.clip(clip, -1, 1), subtype="PCM_16")
    match = devsim.match_devices(work / "a", work / "b", out=work / "out", name=preset.name)

    def loud_and_quiet_db(device):
        loud, quiet = [], []
        for clip in new:
            hz, _, frames = signal.spectrogram(
                device.record(clip, RATE, response=0), RATE, "hann", 800
            )
            order = np.argsort(frames.sum(axis=0))
            power = frames[:, order[-4:]].mean(axis=1) + 1e-15
            loud.append(bands_db(hz, power, third_octaves(125, 6300)))
            quiet.append(10 * np.log10(frames[:, order[:4]].mean() * RATE / 2 + 1e-12))
        return np.mean(loud, axis=0), np.median(quiet)

    (got, found), (wanted, floor) = map(loud_and_quiet_db, (match.devices[0], preset))
    return (got - wanted)[wanted > wanted.max() - 50], found, floor
