"""Gain, overload, gate, AGC and suppressor against plain float64 statements of their rules."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from devsim.errors import DevsimError
from devsim.stages.agc import Agc
from devsim.stages.gain import Gain
from devsim.stages.gate import Gate
from devsim.stages.overload import Overload
from devsim.stages.suppressor import Suppressor
from tests.stages.running import context, level_db, run, white

RATES = st.sampled_from([8000, 16_000, 44_100])


def varying(rate, seed, seconds=4.003):
    samples = white(seconds, rate, 0, seed)
    steps_db = np.random.default_rng(seed).uniform(-75, -15, 100).repeat(rate // 7)
    return np.float32(samples * 10 ** (steps_db[: len(samples)] / 20))


def tone(seconds, rate, level_dbfs):
    return (
        np.sqrt(2)
        * 10 ** (level_dbfs / 20)
        * np.sin(np.arange(seconds * rate) / rate * 2e3 * np.pi)
    )


def frame_levels_db(samples, rate):
    return np.array(
        [level_db(samples[at : at + rate // 100]) for at in range(0, len(samples), rate // 100)]
    )


def with_frame_gains(samples, rate, gains):
    return samples * np.interp(
        np.arange(len(samples)), np.arange(len(gains)) * (rate // 100), gains
    )


def assert_close(output, expected, db=100):
    assert level_db(output - expected) < level_db(expected) - db


def statistics(stage, samples, rate):
    processor = stage.start(context(rate))
    processor.process(np.float32(samples), True)
    return processor.statistics()


def test_gain_is_its_db():
    assert_close(run(Gain(-7), white(1, 8000), 8000), white(1, 8000) * 10 ** (-7 / 20))


def test_gain_spreads_over_locations_and_not_over_their_clips():
    def gain_db(**fields):
        return level_db(run(Gain(-3, 5), np.ones(1), 8000, **fields))

    drawn = np.array([gain_db(location=str(n)) for n in range(2000)])
    assert (drawn.mean(), drawn.std()) == pytest.approx((-3, 4.8), abs=0.3)
    assert np.abs(drawn + 3).max() <= 12.51
    assert gain_db(key="a") == gain_db(key="b", channel=1) != gain_db(key="a", seed=1)


def test_a_hard_overload_clips_and_counts():
    samples, stage = white(1, 8000, -6), Overload(-6)
    ceiling = 10 ** (-6 / 20)
    assert_close(run(stage, samples, 8000), np.clip(samples, -ceiling, ceiling))
    share = np.mean(np.abs(samples) > ceiling)
    assert statistics(stage, samples.copy(), 8000) == {"overloaded_share": share}


@given(st.floats(-30, 0), st.floats(0.1, 30))
def test_a_soft_overload_bends_above_its_knee(ceiling_dbfs, knee_db):
    samples = np.linspace(-4, 4, 4001)
    ceiling, knee = 10 ** (ceiling_dbfs / 20), 10 ** ((ceiling_dbfs - knee_db) / 20)
    excess = np.maximum(np.abs(samples) - knee, 0) / (ceiling - knee)
    expected = np.clip(samples, -knee, knee)
    expected += np.sign(samples) * (ceiling - knee) * np.sin(np.arctan(excess))
    assert_close(run(Overload(ceiling_dbfs, knee_db), samples, 8000), expected)


def reference_gate(samples, rate, gate):
    levels = frame_levels_db(samples, rate)

    def loud(levels, first_peak):
        if gate.below_peak_db is None:
            return levels > gate.threshold_dbfs
        fall = 0.03 * np.arange(1, len(levels) + 1)
        peaks = np.maximum(np.maximum.accumulate(levels + fall), first_peak) - fall
        return (levels > gate.threshold_dbfs) | (levels > peaks - gate.below_peak_db)

    head = levels[:300]
    opens = np.concatenate([loud(head[::-1], head.max()), loud(levels, head.max())])
    frames = np.arange(len(opens))
    quiet_ms = 10 * (frames - np.maximum.accumulate(np.where(opens, frames, -(10**6))) - 1)
    closed = 0 if gate.depth_db is None else 10 ** (-gate.depth_db / 20)
    gains = np.interp(quiet_ms, [gate.hold_ms, gate.hold_ms + gate.release_ms], [1, closed])
    return with_frame_gains(samples, rate, gains[len(head) :])


@given(
    RATES,
    st.integers(0, 99),
    st.integers(0, 30),
    st.integers(1, 20),
    st.sampled_from([None, 20]),
    st.sampled_from([None, 12]),
)
def test_the_gate_agrees_with_its_reference(rate, seed, hold, release, depth_db, below_peak_db):
    samples, gate = varying(rate, seed), Gate(-30, 10 * hold, 10 * release, depth_db, below_peak_db)
    assert_close(run(gate, samples, rate), reference_gate(samples, rate, gate))


def test_a_gate_gives_digital_silence_in_a_pause_and_leaves_the_sound_whole():
    sound = white(1, 16_000, -20)
    samples = np.concatenate([white(1, 16_000, -60), sound, white(1, 16_000, -60)])
    output = run(Gate(), samples, 16_000)
    assert np.array_equal(output[16_000:32_000], sound)
    assert not output[:15_800].any()
    assert not output[34_400:].any()
    assert statistics(Gate(), samples, 16_000)["gated_share"] == pytest.approx(0.62, abs=0.01)


def test_a_gate_cuts_the_last_pause_of_its_share_of_clips_and_never_their_sound():
    gate, sound = Gate(-200, cut_percent=30, cut_ms=400), white(1, 8000, -20)

    def cuts_ms(word_ms, pause_db=-40):
        gains = np.where(np.arange(8000) < 8 * word_ms, 1, 10 ** (pause_db / 20))
        clip = (sound * gains).astype(np.float32)
        outputs = [run(gate, clip, 8000, key=str(key)) for key in range(300)]
        kept = [np.trim_zeros(output, "b") for output in outputs]
        assert all(np.array_equal(start, clip[: len(start)]) for start in kept)
        return np.array([(8000 - len(start)) / 8 for start in kept if len(start) < 8000])

    early = cuts_ms(word_ms=100)
    assert len(early) == pytest.approx(90, abs=20)
    assert np.quantile(early, [0, 0.5, 1]) == pytest.approx([0, 200, 400], abs=50)
    assert cuts_ms(word_ms=800).max() == pytest.approx(200 - gate.hold_ms, abs=10)
    assert not cuts_ms(word_ms=100, pause_db=-20).size  # a weak last word, or a steady scene
    assert (gate.is_random, Gate().is_random) == (True, False)
    with pytest.raises(DevsimError, match="Give both"):
        Gate(cut_ms=100)


def test_a_cut_counts_as_gated():
    gate = Gate(-200, cut_percent=100, cut_ms=800)
    clip = np.concatenate([white(0.1, 8000, -20), white(0.9, 8000, -60)])
    muted = np.mean(run(gate, clip, 8000) == 0)
    assert muted > 0
    assert statistics(gate, clip, 8000)["gated_share"] == pytest.approx(muted, abs=0.01)


def test_a_gate_that_follows_the_peak_leaves_a_quiet_scene():
    park = white(5, 16_000, -70)
    assert np.array_equal(run(Gate(below_peak_db=15), park, 16_000), park)


def reference_agc(samples, rate, agc):
    def wanted(power):
        return np.clip(agc.target_dbfs - 10 * np.log10(power), -agc.max_cut_db, agc.max_gain_db)

    levels = frame_levels_db(samples, rate)
    sounding = levels > agc.floor_dbfs
    first = np.mean(10 ** (levels[:300][sounding[:300]] / 10))
    pole, step = np.exp(-10 / agc.average_ms), agc.db_per_second / 100
    powers = lfilter([1 - pole], [1, -pole], 10 ** (levels[sounding] / 10), zi=[pole * first])[0]
    gains_db = [wanted(first)]
    for goal in wanted(powers):
        gains_db.append(np.clip(goal, gains_db[-1] - step, gains_db[-1] + step))
    return with_frame_gains(samples, rate, 10 ** (np.array(gains_db)[np.cumsum(sounding)] / 20))


@given(
    RATES,
    st.integers(0, 99),
    st.floats(-40, -10),
    st.floats(0, 30),
    st.floats(1, 60),
    st.floats(20, 2000),
)
def test_the_agc_agrees_with_its_reference(rate, seed, target, limit, speed, average_ms):
    samples, agc = varying(rate, seed), Agc(target, limit, limit / 2, speed, average_ms)
    assert_close(run(agc, samples, rate), reference_agc(samples, rate, agc))


def test_the_agc_starts_on_target_and_returns_to_it_at_its_speed():
    samples = np.concatenate([tone(4, 8000, -40), tone(6, 8000, -22)])
    levels = frame_levels_db(run(Agc(), samples, 8000), 8000)
    assert levels[[0, 390, 500, 990]] == pytest.approx([-20, -20, -8, -20], abs=0.2)
    assert statistics(Agc(), samples[:8000], 8000)["agc_gain_db"] == pytest.approx(20)


def reference_suppressor(samples, rate, suppressor):
    hop = rate // 100
    window = np.sin(np.pi * (np.arange(2 * hop) + 0.5) / (2 * hop))
    padded = np.pad(samples.astype(float), (hop, hop + -len(samples) % hop))
    starts = range(0, len(padded) - hop, hop)
    spectra = np.fft.rfft([padded[at : at + 2 * hop] * window for at in starts])
    head = np.abs(spectra[1 : min(151, len(samples) // hop)]) ** 2
    powers = np.concatenate([head[::-1], np.abs(spectra) ** 2])
    smoothed = lfilter([0.2], [1, -0.8], powers, axis=0, zi=[0.8 * head.mean(axis=0)])[0]
    gains, clean = [], 0
    for k, power in enumerate(powers):
        least = smoothed[max(k // 25 - 5, 0) * 25 : k + 1].min(axis=0)
        noise = 2.4 * 10 ** (suppressor.margin_db / 10) * least
        snr = 0.96 * clean / noise + 0.04 * np.maximum(power / noise - 1, 0)
        gains.append(np.maximum(snr / (1 + snr), 10 ** (-suppressor.depth_db / 20)))
        clean = gains[-1] ** 2 * power
    output = np.zeros_like(padded)
    for at, frame in zip(starts, np.fft.irfft(spectra * gains[len(head) :]), strict=True):
        output[at : at + 2 * hop] += frame * window
    return output[hop : hop + len(samples)]


@given(
    RATES, st.integers(0, 99), st.floats(0, 40), st.floats(-3, 6), st.sampled_from([0.505, 4.003])
)
def test_the_suppressor_agrees_with_its_reference(rate, seed, depth_db, margin_db, seconds):
    samples, stage = varying(rate, seed, seconds), Suppressor(depth_db, margin_db)
    assert_close(run(stage, samples, rate), reference_suppressor(samples, rate, stage), db=80)


@pytest.mark.parametrize("rate", [8000, 22_050, 48_000])
def test_the_suppressor_lowers_noise_by_its_depth_and_keeps_a_short_sound(rate):
    samples, sound = white(3, rate, -50), slice(2 * rate, 2 * rate + rate // 2)
    samples[sound] += tone(1, rate, -20)[: rate // 2]
    output = run(Suppressor(12), samples, rate)
    assert level_db(output[:rate]) == pytest.approx(-62, abs=0.5)
    assert level_db(output[sound]) == pytest.approx(-20, abs=0.2)


def test_the_suppressor_finds_the_noise_again_after_digital_silence():
    samples = np.concatenate([np.zeros(32_000), white(3, 16_000, -50)])
    assert level_db(run(Suppressor(12), samples, 16_000)[-16_000:]) == pytest.approx(-62, abs=0.5)
