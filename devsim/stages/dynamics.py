"""The compressor's compiled kernels.

Only the smoother is serial. The logarithm and the exponential are polynomials, good to about
1e-6, because calls into the C library would stop the loops around them from being vectorised.
"""

import math

import numpy as np

from devsim.signal.arrays import Floats, Samples
from devsim.signal.jit import compiled, multiply_add

f32 = np.float32
Poles = tuple[float, float, float, float]

_TILE = 2048  # samples that go through all three passes while they are in the L1 cache
_PADDING = 16  # keeps the rows of a tile from falling on the same lines of the cache
_THRESHOLD, _SLOPE, _KNEE, _ATTACK, _RELEASE, _MAKEUP = range(6)  # places in `Coefficients`
_DB_PER_NEPER = 20 / math.log(10)
_DB_PER_OCTAVE = 20 * math.log10(2)
_SQRT_HALF_BITS = int(f32(math.sqrt(0.5)).view(np.int32))
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_QUIETEST = 1e-30
_NEGLIGIBLE_DB = 1e-20


@compiled
def _level_db(sample: f32) -> f32:
    bits = f32(max(abs(sample), f32(_QUIETEST))).view(np.int32)
    octaves = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS)
    mantissa = np.int32(bits - (octaves << _MANTISSA_BITS)).view(f32)
    # ln m = 2 atanh((m - 1) / (m + 1)), with m between sqrt(1/2) and sqrt(2).
    z = (mantissa - f32(1)) / (mantissa + f32(1))
    series = f32(2) + z * z * (f32(2 / 3) + z * z * (f32(2 / 5) + z * z * f32(2 / 7)))
    return f32(f32(octaves) * f32(_DB_PER_OCTAVE) + z * series * f32(_DB_PER_NEPER))


@compiled
def _gain(gain_db: f32) -> f32:
    octaves = max(gain_db * f32(1 / _DB_PER_OCTAVE), f32(1 - _EXPONENT_BIAS))
    whole = np.rint(octaves)
    x = (octaves - whole) * f32(math.log(2))
    tail = f32(1 / 6) + x * (f32(1 / 24) + x * (f32(1 / 120) + x * f32(1 / 720)))
    power = np.int32((np.int32(whole) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(f32)
    return f32(power * (f32(1) + x * (f32(1) + x * (f32(1 / 2) + x * tail))))


@compiled
def static_curve(
    samples: Samples, wanted: Samples, threshold: float, slope: float, knee: float
) -> None:
    """Fill ``wanted`` with each sample's reduction in dB, before smoothing."""
    knee_start, width = f32(threshold - knee / 2), f32(knee)
    curvature = f32(0.5 / max(knee, _NEGLIGIBLE_DB))
    for n in range(samples.size):
        over = max(_level_db(samples[n]) - knee_start, f32(0))
        in_knee = min(over, width)
        wanted[n] = f32(slope) * (in_knee * in_knee * curvature + (over - in_knee))


@compiled
def _poles(attack: float, release: float) -> tuple[float, Poles]:
    """Return the sign that the smoother's state is kept with, and its poles with their weights."""
    # The faster pole always moves further, so "attack when rising" is a max of the two updates,
    # or a min if attack is the slower, which a change of sign turns into a max. No branch is left
    # to mispredict.
    sign = 1.0 if attack <= release else -1.0
    return sign, (attack, sign * (1 - attack), release, sign * (1 - release))


@compiled
def _step(state: float, wanted: f32, poles: Poles) -> float:
    # The state is float64: a pole of 1 - 1e-5 does not fit float32.
    attack, attack_weight, release, release_weight = poles
    return max(
        multiply_add(attack, state, attack_weight * np.float64(wanted)),
        multiply_add(release, state, release_weight * np.float64(wanted)),
    )


@compiled
def _flushed(state: float) -> float:
    """Left to decay through silence, the state would turn denormal, which is slow."""
    return state if abs(state) > _NEGLIGIBLE_DB else 0.0


@compiled
def smooth(reduction: Samples, state: float, attack: float, release: float) -> tuple[float, float]:
    """Smooth in place from the reduction ``state``. Returns the new state and the sum, in dB."""
    sign, poles = _poles(attack, release)
    state, total = sign * state, 0.0
    for n in range(reduction.size):
        state = _step(state, reduction[n], poles)
        reduction[n] = sign * state
        total += state
    return _flushed(sign * state), sign * total


@compiled
def _smooth_four(rows: Samples, size: int, settings: Floats, states: Floats, sums: Floats) -> None:
    """``smooth`` four rows side by side. Each step waits for the last, so three more fit in."""
    sign_a, poles_a = _poles(settings[0, _ATTACK], settings[0, _RELEASE])
    sign_b, poles_b = _poles(settings[1, _ATTACK], settings[1, _RELEASE])
    sign_c, poles_c = _poles(settings[2, _ATTACK], settings[2, _RELEASE])
    sign_d, poles_d = _poles(settings[3, _ATTACK], settings[3, _RELEASE])
    a, b, c, d = sign_a * states[0], sign_b * states[1], sign_c * states[2], sign_d * states[3]
    sum_a = sum_b = sum_c = sum_d = 0.0
    for n in range(size):
        a, b = _step(a, rows[0, n], poles_a), _step(b, rows[1, n], poles_b)
        c, d = _step(c, rows[2, n], poles_c), _step(d, rows[3, n], poles_d)
        # A reduction is never negative, so this takes the sign off.
        rows[0, n], rows[1, n], rows[2, n], rows[3, n] = abs(a), abs(b), abs(c), abs(d)
        sum_a, sum_b, sum_c, sum_d = sum_a + a, sum_b + b, sum_c + c, sum_d + d
    for lane, (state, total) in enumerate(((a, sum_a), (b, sum_b), (c, sum_c), (d, sum_d))):
        states[lane] = _flushed(abs(state))
        sums[lane] += abs(total)


@compiled
def _apply(samples: Samples, reduction: Samples, makeup: float) -> None:
    for n in range(samples.size):
        samples[n] *= _gain(f32(makeup) - reduction[n])


@compiled
def compress(
    chunks: tuple[Samples, ...], settings: Floats, states: Floats, settling: bool
) -> Floats:
    """Compress four chunks in place, each as it would be alone. Any may be empty.

    ``settings`` has a row of ``Coefficients`` for each. ``states`` has the reductions to start
    from, and gets those at the end. Returns the sum of each chunk's reductions, in dB. When
    ``settling``, only the states change.
    """
    sums, lengths = np.zeros(len(chunks)), [chunk.size for chunk in chunks if chunk.size]
    if not lengths:
        return sums
    used, shortest, longest = len(lengths), min(lengths), max(lengths)
    step = longest if settling else _TILE
    reductions = np.zeros((len(chunks), step + _PADDING), f32)
    for start in range(0, longest, step):
        stop = min(start + step, longest)
        together = used > 1 and stop <= shortest
        for lane, chunk in enumerate(chunks):
            if start < chunk.size:
                tile, c = chunk[start:stop], settings[lane]
                reduction = reductions[lane, : tile.size]
                static_curve(tile, reduction, c[_THRESHOLD], c[_SLOPE], c[_KNEE])
                if not together:
                    states[lane], total = smooth(reduction, states[lane], c[_ATTACK], c[_RELEASE])
                    sums[lane] += total
        if together:
            _smooth_four(reductions, stop - start, settings, states, sums)
        for lane, chunk in enumerate(chunks):
            if start < chunk.size and not settling:
                _apply(chunk[start:stop], reductions[lane], settings[lane, _MAKEUP])
    return sums
