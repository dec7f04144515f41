"""A modelled device as numbers, and its frequency response from each direction."""

from dataclasses import dataclass

import numpy as np

from devsim.devices.model.parts import BandEdge, Gains, Reflector, Resonance
from devsim.devices.model.sphere import sphere_gains
from devsim.signal.arrays import Floats
from devsim.signal.compressor import Compressor


@dataclass(frozen=True)
class Design:
    """A microphone on a round body, and the compressor behind it.

    ``port_azimuth_deg`` is the direction that the microphone's opening faces.
    """

    kind: str
    roll_off: BandEdge
    band_limit: BandEdge
    port: Resonance
    equalisation: tuple[BandEdge | Resonance, ...]
    reflectors: tuple[Reflector, ...]
    radius_metres: float
    port_azimuth_deg: float
    compressor: Compressor

    def gains(self, hz: Floats, azimuths_deg: Floats) -> Gains:
        """Return the complex gain, shaped (azimuths, frequencies)."""
        parts = (self.roll_off, self.band_limit, self.port, *self.equalisation)
        microphone = np.prod([part.gains(hz) for part in parts], axis=0)
        body = sphere_gains(hz, self.radius_metres, azimuths_deg - self.port_azimuth_deg)
        echoes = sum(reflector.echoes(hz, azimuths_deg) for reflector in self.reflectors)
        return np.asarray(microphone * body * (1 + echoes))

    def description(self) -> str:
        """Return one line on what sort of device this is."""
        return (
            f"{self.kind.capitalize()}: rolls off below {self.roll_off.hz:.0f} Hz and above "
            f"{self.band_limit.hz / 1000:.1f} kHz, resonance at {self.port.hz / 1000:.1f} kHz, "
            f"{2000 * self.radius_metres:.0f} mm body"
        )
