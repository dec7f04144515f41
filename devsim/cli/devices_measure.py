"""``devsim devices measure``."""

from pathlib import Path
from typing import Any

import click

import devsim
from devsim.cli.options import jobs_option
from devsim.cli.output import print_table


@click.command("measure")
@click.argument("recordings", nargs=-1, required=True, type=Path)
@click.option("--name", help="The device's name.  [default: from the files' names]")
@click.option("--out", type=Path, default="devsim-out", show_default=True, help="Gets OUT/NAME/.")
@click.option(
    "--reference", type=Path, help="A good recorder's take, which removes loudspeaker and room."
)
@click.option("--channel", help="Where channels differ: left, right, mean or a number.")
@click.option(
    "--reference-dbfs",
    type=float,
    help="The corpus level that the threshold suits.  [default: a fixed threshold]",
)
@jobs_option
def command(**options: Any) -> None:
    """Make a device from its recordings of the test signal.

    RECORDINGS are files or a folder, one file per angle, named as in phone_90deg.wav.
    `devsim devices sweep` writes the signal and says how to record it.

    \b
    Example:
      devsim devices measure takes/ --reference reference.wav --name phone --out devices
    """
    from devsim.devices.summary import compressor_text

    result = devsim.measure_device(**options)
    click.echo(f"Device:     {result.folder}")
    click.echo(f"Compressor: {compressor_text(result.device)}\n")
    rows = [
        (
            take.path.name,
            "" if take.azimuth_deg is None else f"{take.azimuth_deg:g}",
            f"{take.start_seconds:z.2f}",
            f"{take.drift_ppm:z.1f}",
            f"{take.snr_db:.1f}",
            "{:,.0f} to {:,.0f}".format(*take.band_hz) if take.band_hz else "none",
        )
        for take in result.takes
    ]
    header = ("recording", "azimuth", "start (s)", "drift (ppm)", "SNR (dB)", "trusted (Hz)")
    print_table(header, rows)
