"""The noise floor, measured with scipy."""

import numpy as np
import pytest
from scipy.signal import correlate, welch
from scipy.stats import kurtosis

from devsim.errors import DevsimError
from devsim.stages.noise import Noise
from tests.stages.running import context, level_db, run, white

SHAPED = Noise(-50, (100, 1000, 3000, 10_000), (10, 0, 5, -20))


def floor(noise, seconds, rate, **fields):
    return run(noise, np.zeros(seconds * rate), rate, **fields)


def density_db(samples, rate, centres_hz):
    hz, density = welch(samples, rate, nperseg=rate // 10, detrend=False)
    return np.array([10 * np.log10(density[np.abs(hz / c - 1) < 0.08].mean()) for c in centres_hz])


@pytest.mark.parametrize("noise", [Noise(-50), SHAPED])
@pytest.mark.parametrize("rate", [44_100, 48_000, 96_000])
def test_the_level_is_the_rms_wherever_the_rate_holds_the_band(noise, rate):
    assert level_db(floor(noise, 10, rate)) == pytest.approx(-50, abs=0.1)


@pytest.mark.parametrize("rate", [8000, 16_000, 44_100, 48_000])
def test_white_noise_has_one_density_at_every_rate(rate):
    measured = density_db(floor(Noise(-50), 20, rate), rate, [300, 1000, 3500])
    assert measured == pytest.approx(-50 - 10 * np.log10(22_050), abs=0.4)


@pytest.mark.parametrize("rate", [8000, 44_100])
def test_a_density_runs_straight_between_its_points_and_level_beyond(rate):
    noise = Noise.from_density([200, 800, 3200], [-80, -100, -90])
    measured = density_db(floor(noise, 40, rate), rate, [100, 400, 1600, 3600])
    assert measured == pytest.approx([-80, -90, -95, -90], abs=0.5)


def test_octaves_vary_by_the_spread_over_locations_and_not_over_clips_or_rates():
    def octaves_db(location, rate=16_000, key="clip"):
        hiss = floor(Noise(-50, spread_db=6), 4, rate, location=location, key=key)
        return density_db(hiss, rate, [500, 1000, 2000, 4000])

    densities_db = np.array([octaves_db(str(n)) for n in range(100)])
    assert densities_db.mean() == pytest.approx(-50 - 10 * np.log10(22_050), abs=0.7)
    # Draws end at 2.5 deviations, and a band reaches a little toward its neighbours.
    assert np.diff(densities_db).std() / np.sqrt(2) == pytest.approx(5.3, abs=0.6)
    assert octaves_db("here", 48_000, "other") == pytest.approx(octaves_db("here"), abs=1.2)


def test_hiss_is_gaussian_steady_and_does_not_repeat():
    hiss = floor(Noise(-20), 60, 16_000).astype(float)
    assert abs(kurtosis(hiss)) < 0.02
    by_position = (hiss[: 900 * 1024] ** 2).reshape(-1, 8, 128).mean(axis=(0, 2))
    assert np.ptp(by_position) < 0.03 * by_position.mean()
    assert np.abs(correlate(hiss, hiss)[len(hiss) :]).max() < 0.01 * np.dot(hiss, hiss)


@pytest.mark.parametrize("other", [{"key": "other"}, {"seed": 1}, {"device": "e"}, {"channel": 1}])
def test_no_two_clips_share_noise_at_any_lag(other):
    first, second = floor(Noise(-20), 2, 16_000), floor(Noise(-20), 2, 16_000, **other)
    assert np.abs(correlate(first, second)).max() < 0.04 * np.dot(first, first)


def test_noise_is_added_and_is_the_same_for_the_same_clip():
    samples = white(1, 16_000)
    assert np.array_equal(run(SHAPED, samples, 16_000), samples + floor(SHAPED, 1, 16_000))


def test_hiss_agrees_with_splitmix64_in_python():
    def bin_value(counter):
        z = counter * 0x9E3779B97F4A7C15 % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        octets = (z ^ z >> 31).to_bytes(8, "little")
        return complex(sum(octets[:4]) - 510, sum(octets[4:]) - 510)

    first = context(8000).clip_hash("hiss", 0)
    spectra = np.array([bin_value(first + n) for n in range(3 * 513)]).reshape(3, 513)
    spectra[:, [0, -1]] *= np.sqrt(2)
    windows = np.fft.irfft(spectra) * np.sin(np.pi * (np.arange(1024) + 0.5) / 1024)
    expected = (windows[:-1, 512:] + windows[1:, :512]).ravel()
    assert np.corrcoef(floor(Noise(-20), 1, 8000)[:1024], expected)[0, 1] > 1 - 1e-9


@pytest.mark.parametrize(("rate", "harmonics"), [(1000, 8), (16_000, 12), (44_100, 12)])
def test_hum_is_the_harmonics_that_the_rate_holds(rate, harmonics):
    hum = floor(Noise(-200, hum_dbfs=-40, hum_hz=60), 1, rate)
    powers = 2 * np.abs(np.fft.rfft(hum) / rate) ** 2
    shares = 1 / np.arange(1, 13) ** 2
    expected = 1e-4 * shares[:harmonics] / shares.sum()
    assert powers[60::60][:harmonics] == pytest.approx(expected, rel=0.01)
    assert powers.sum() == pytest.approx(expected.sum(), rel=0.001)


@pytest.mark.parametrize(
    ("hz", "db", "message"), [((100, 200), (0,), "one for each"), ((200, 100), (0, 0), "must rise")]
)
def test_a_malformed_spectrum_is_refused(hz, db, message):
    with pytest.raises(DevsimError, match=message):
        Noise(-60, hz, db)
