"""The signal chain in plain float64, from its definition. It shares no code with the package."""

import math

import numpy as np
from scipy.signal import fftconvolve


def convolve(samples, taps):
    peak = int(np.argmax(np.abs(taps)))
    full = fftconvolve(np.asarray(samples, float), np.asarray(taps, float))
    return full[peak : peak + len(samples)]


def reduction_db(samples, rate, settings, shift_db=0.0):
    level = 20 * np.log10(np.maximum(np.abs(samples), 1e-300))
    over, knee = level - (settings.threshold_db + shift_db), settings.knee_db
    slope = 1 - 1 / settings.ratio
    wanted = np.where(over > 0, slope * over, 0.0)
    if knee:
        inside = np.abs(2 * over) <= knee
        wanted[inside] = slope * (over[inside] + knee / 2) ** 2 / (2 * knee)
    attack, release = (
        math.exp(-1 / (ms / 1000 * rate)) if ms else 0.0
        for ms in (settings.attack_ms, settings.release_ms)
    )

    def smooth(values, gain):
        smoothed = []
        for value in values.tolist():
            pole = attack if value > gain else release
            gain = pole * gain + (1 - pole) * value
            smoothed.append(gain)
        return np.array(smoothed)

    return smooth(wanted, smooth(wanted[: rate // 4], 0.0)[-1])


def record(samples, rate, taps, settings=None, shift_db=0.0):
    heard = convolve(samples, taps)
    if settings is None:
        return heard
    return heard * 10 ** ((settings.makeup_db - reduction_db(heard, rate, settings, shift_db)) / 20)


def snr_db(expected, actual):
    error = np.sum((expected - actual) ** 2)
    return 10 * np.log10(np.sum(expected**2) / error) if error else math.inf
