"""A plane wave's pressure on a rigid sphere, which stands for the device's body."""

import numpy as np

from devsim.devices.model.parts import SOUND_METRES_PER_SECOND, Gains
from devsim.signal.arrays import Floats

_LEAST_SIZE = 1e-9  # stands for 0 Hz, where the series is 0/0


def sphere_gains(hz: Floats, radius_metres: float, angles_deg: Floats) -> Gains:
    """Return the pressure on the surface, relative to that at the centre with the sphere absent.

    An angle of 0 faces the source. The result is shaped (angles, frequencies). With x = ka and
    the outgoing spherical Hankel functions h, it is Rayleigh's series

        sum over m of (2m + 1) i^(m - 1) P_m(cos angle) / (x^2 h'_m(x)).
    """
    x = np.maximum(2 * np.pi * hz * radius_metres / SOUND_METRES_PER_SECOND, _LEAST_SIZE)
    orders = int(1.5 * x.max()) + 20
    weights = np.empty((orders, len(x)), np.complex128)
    # h_m overflows at small x, so the recurrence runs on 1 / h_m and on h_(m-1) / h_m.
    inverse, ratio = -1j * x * np.exp(1j * x), np.full(len(x), -1j)
    for m in range(orders):
        weights[m] = (2 * m + 1) * 1j ** ((m - 1) % 4) * inverse / (x * (x * ratio - m - 1))
        ratio = x / (2 * m + 1 - x * ratio)
        inverse = inverse * ratio
    legendre = np.polynomial.legendre.legvander(np.cos(np.radians(angles_deg)), orders - 1)
    return np.asarray(legendre @ weights, np.complex128)
