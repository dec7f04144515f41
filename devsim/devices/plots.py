"""A device's chain in pictures: its responses, its compressor, its noise and its level in time."""

import textwrap
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from matplotlib.typing import ColorType

from devsim.devices.device import Device
from devsim.devices.model.design import RATE, REFERENCE_DBFS
from devsim.plotting import new_figure, save_figure
from devsim.signal.arrays import Floats, Samples
from devsim.signal.response import log_frequencies, response_levels_db
from devsim.stages.noise import BAND_HZ

# Low down, a finer grid would only repeat the spectrum's bins, as a staircase.
_HZ = np.union1d(log_frequencies(20, 160, 6), log_frequencies(160, 20_000, 24))
_SMOOTHING_OCTAVES = 1 / 12
_TICKS_HZ = {20: "20", 50: "50", 100: "100", 200: "200", 500: "500", 1e3: "1k", 2e3: "2k",
             5e3: "5k", 1e4: "10k", 2e4: "20k"}  # fmt: skip
_RANGE_DB = 70
_MOST_IN_LEGEND = 8
_LONGEST_LABEL = 24
_LINE_LETTERS = 150
# The test signal: (seconds, dB from the corpus's level), with a pause after each.
_BURSTS = ((0.6, 0), (0.6, -18), (0.6, 15), (0.6, 0), (0.6, -8))
_PAUSE_SECONDS = 0.6
_FRAME = RATE // 50
_SHOWN_DB = (-70, 33)


def save_device_plot(device: Device, path: str | Path) -> None:
    """Write ``draw_chain`` as a PNG, SVG or PDF, with a line on each stage of a longer chain."""
    is_long = chain_rows(device) > 1
    with new_figure(10, 8.2 if is_long else 3.8) as figure:
        draw_chain(figure, device)
        figure.suptitle(f"{device.name} ({device.origin})", fontweight="bold")
        if is_long:
            lines = [
                textwrap.fill(f"{number}. {stage.table}: {stage.describe()}", _LINE_LETTERS)
                for number, stage in enumerate(device.stages, 1)
            ]
            figure.supxlabel("\n".join(lines), x=0.06, horizontalalignment="left", fontsize=9)
        save_figure(figure, Path(path))


def chain_rows(device: Device) -> int:
    """Return how many rows of panels ``draw_chain`` gives a device."""
    return 1 if set(device.stages) <= {device.compressor} else 2


def draw_chain(
    figure: Figure, device: Device, level_dbfs: float | None = None, **margins: float
) -> None:
    """Draw the responses and the compressor, and with other stages the noise and a test signal.

    ``level_dbfs`` is the test signal's usual level, which by default is the device's reference.
    """
    axes = figure.subplots(
        chain_rows(device), 2, squeeze=False, width_ratios=(2.2, 1), gridspec_kw=margins
    )
    draw_responses(axes[0, 0], device)
    draw_compressor(axes[0, 1], device)
    if len(axes) > 1:
        levels = (level_dbfs, device.reference_dbfs, REFERENCE_DBFS)
        _draw_bursts(axes[1, 0], device, next(level for level in levels if level is not None))
        _draw_noise(axes[1, 1], device)


def draw_responses(axes: Axes, device: Device) -> None:
    """Draw each response's gain against frequency, coloured by azimuth where all have one."""
    impulses = [response.impulse for response in device.responses]
    levels = response_levels_db(impulses, _HZ, _SMOOTHING_OCTAVES)
    top = 10 * np.ceil((levels.max() + 2) / 10)
    levels[np.greater.outer([2 / impulse.rate for impulse in impulses], 1 / _HZ)] = np.nan
    azimuths = [r.azimuth_deg % 360 for r in device.responses if r.azimuth_deg is not None]
    if len(azimuths) == len(levels) and len(set(azimuths)) > 1:
        _draw_by_azimuth(axes, levels, azimuths)
    elif len(levels) > _MOST_IN_LEGEND:
        label = f"{len(levels)} responses, the first in black"
        axes.add_collection(_curves(levels, ["C0"], label=label))
        axes.plot(_HZ, levels[0], color="black", linewidth=1.2)
        axes.legend(loc="lower center", frameon=False, handlelength=0)
    else:
        lines = axes.plot(_HZ, levels.T, linewidth=1.2)
        if len(lines) > 1:
            labels = [Path(r.file).stem[-_LONGEST_LABEL:] for r in device.responses]
            axes.legend(lines, labels, loc="lower center", ncols=2, frameon=False)
    axes.set(ylim=(top - _RANGE_DB, top), ylabel="Gain (dB)")
    frequency_axis(axes)


def frequency_axis(axes: Axes) -> None:
    """Make the x axis a log frequency axis from 20 Hz to 20 kHz, with a grid."""
    axes.set(xscale="log", xlim=(20, 20_000), xlabel="Frequency (Hz)")
    axes.set_xticks(list(_TICKS_HZ), list(_TICKS_HZ.values()))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(True)


def draw_compressor(axes: Axes, device: Device) -> None:
    """Draw the output level against the input level, with the stored threshold."""
    compressor = device.compressor
    threshold = compressor.threshold_db if compressor else -40.0
    span = np.array([min(-70.0, threshold - 20), max(0.0, threshold + 10)])
    if compressor:
        levels = np.linspace(span[0], span[1], 281)
        axes.plot(span, span, color="0.6", linestyle="--", linewidth=0.8)
        axes.plot(levels, compressor.output_level_db(levels), color="C3", linewidth=1.8)
        axes.plot(threshold, compressor.output_level_db(threshold), "o", color="C3", markersize=4)
        note = (
            f"{compressor.ratio:.3g}:1 above {threshold:.3g} dB\n"
            f"attack {compressor.attack_ms:.3g} ms\nrelease {compressor.release_ms:.0f} ms"
        )
    else:
        axes.plot(span, span, color="C3", linewidth=1.8)
        note = "No compressor" if device.stages else "Linear: no compressor"
    axes.text(0.04, 0.97, note, transform=axes.transAxes, verticalalignment="top")
    axes.set(xlim=span, xlabel="Input level (dBFS)", ylabel="Output level (dBFS)")
    axes.grid(True)


def _draw_bursts(axes: Axes, device: Device, level_dbfs: float) -> None:
    """Draw the level of bursts of noise and the pauses between them, before and after the chain."""
    spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(RATE))
    hz = np.arange(len(spectrum))
    voice = np.fft.irfft(np.where((hz > 300) & (hz < 3400), spectrum, 0))
    pause, parts = np.zeros(round(_PAUSE_SECONDS * RATE)), []
    for seconds, db in _BURSTS:
        parts += [voice[: round(seconds * RATE)] * 10 ** ((level_dbfs + db) / 20), pause]
    source = np.concatenate([pause, *parts]) / voice.std()
    low, high = (level_dbfs + db for db in _SHOWN_DB)
    times = (np.arange(len(source) // _FRAME) + 0.5) * _FRAME / RATE
    recorded = device.record(source, RATE, response=0)
    axes.plot(times, _frame_levels_db(source), "--", c="0.6", lw=0.9, label="Bursts of noise")
    axes.plot(times, _frame_levels_db(recorded), c="C3", lw=1.4, label="Recorded")
    axes.set(xlim=(0, len(source) / RATE), ylim=(low, high))
    axes.set(xlabel="Time (s)", ylabel="Level (dBFS)")
    axes.legend(loc="upper right", ncols=2, frameon=False, borderpad=0)
    axes.grid(True)


def _frame_levels_db(audio: Floats | Samples) -> Floats:
    power = np.mean(audio.reshape(-1, _FRAME) ** 2, axis=1, dtype=np.float64)
    return np.asarray(10 * np.log10(power + 1e-30))


def _draw_noise(axes: Axes, device: Device) -> None:
    """Draw the noise floor's density, and shade what lies beyond a codec's band."""
    notes = [] if device.noise else ["No noise"]
    if noise := device.noise:
        hz = _HZ[_HZ < BAND_HZ]
        density = noise.density_db(hz)
        axes.plot(hz, density, color="C0", linewidth=1.8)
        axes.set(ylim=(density.min() - 10, density.max() + 20))
        if noise.hum_dbfs is not None:
            notes.append(f"hum at {noise.hum_hz:g} Hz")
    else:
        axes.set_yticks([])
    if device.codec and (edge_hz := device.codec.operating_point[1] / 2) < _HZ[-1]:
        axes.axvspan(edge_hz, _HZ[-1], color="0.88")
        notes.append(f"{device.codec.name} ends at {edge_hz / 1000:g} kHz")
    axes.text(0.04, 0.97, "\n".join(notes), transform=axes.transAxes, verticalalignment="top")
    frequency_axis(axes)
    axes.set_xticks([100, 1e3, 1e4], ["100", "1k", "10k"])
    axes.set(ylabel="Noise (dBFS per Hz)")


def _draw_by_azimuth(axes: Axes, levels: Floats, azimuths: list[float]) -> None:
    # A cyclic map, so that 350 degrees looks like 0. Its lightest colours would vanish on white.
    wheel = 0.85 * colormaps["hsv"](np.linspace(0, 1, 256))[:, :3]
    scale = ScalarMappable(Normalize(0, 360), ListedColormap(wheel))
    axes.add_collection(_curves(levels, list(scale.to_rgba(np.array(azimuths)))))
    axes.figure.colorbar(
        scale, ax=axes, label="Azimuth (degrees)", ticks=range(0, 361, 90), pad=0.02, aspect=30
    )


def _curves(levels: Floats, colours: list[ColorType], label: str = "") -> LineCollection:
    """Lines that grow thinner and fainter with their number, so that a crowd shows its shape."""
    weight = min(1.0, (16 / len(levels)) ** 0.5)
    segments = [np.column_stack([_HZ, row]) for row in levels]
    return LineCollection(
        segments, colors=colours, linewidths=max(weight, 0.5), alpha=max(weight, 0.2), label=label
    )
