"""``devsim devices import``."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import devsim
from devsim.cli.output import print_table
from devsim.errors import DevsimError

if TYPE_CHECKING:
    from devsim.signal.compressor import Compressor

_SETTINGS = (
    *("threshold_db", "ratio", "knee_db", "attack_ms", "release_ms", "makeup_db"),
    "reference_dbfs",
)


@click.command("import")
@click.argument("path", type=Path)
@click.option("--name", help="The device's name, or the prefix of several.  [default: from PATH]")
@click.option("--out", type=Path, default="devsim-out", show_default=True, help="Gets OUT/NAME/.")
@click.option("--channel", help="Where channels differ: left, right or a number from 1.")
@click.option(
    "--angles/--no-angles",
    default=None,
    help="Whether the numbers in the names are angles.  [default: if they look it]",
)
@click.option("--receiver", type=int, help="SOFA: the receiver, from 1.  [default: 1]")
@click.option(
    "--elevation", "elevation_deg", type=float, help="SOFA: take the nearest.  [default: 0]"
)
@click.option(
    "--distance", "distance_m", type=float, help="SOFA: take the nearest.  [default: the greatest]"
)
@click.option("--compressor-from", metavar="DEVICE", help="Copy this device's compressor.")
@click.option("--threshold-db", type=float, help="The compressor's threshold.")
@click.option("--ratio", type=float, help="The compressor's ratio.")
@click.option("--knee-db", type=float, help="The width of its knee.  [default: 0]")
@click.option("--attack-ms", type=float, help="Its attack time.  [default: 5]")
@click.option("--release-ms", type=float, help="Its release time.  [default: 120]")
@click.option("--makeup-db", type=float, help="Its make-up gain.  [default: 0]")
@click.option(
    "--reference-dbfs",
    type=float,
    help="The corpus level that the threshold suits.  [default: a fixed threshold]",
)
@click.option("--credit", default="", help="Who measured the responses.")
@click.option("--licence", "--license", default="", help="The terms that they come under.")
def command(path: Path, out: Path, compressor_from: str | None, **options: Any) -> None:
    """Make devices from measured impulse responses.

    PATH is a WAV file, a SOFA file, or a folder. In a folder, files whose names differ only in an
    angle (mic_90deg.wav, az090.wav) make one device, and every other file makes its own. Without
    compressor options the device is linear.

    \b
    Example:
      devsim devices import responses/ --name phone --compressor-from S7 --out devices
    """
    settings = {key: value for key in _SETTINGS if (value := options.pop(key)) is not None}
    compressor = _compressor(compressor_from, settings)
    devices = devsim.import_devices(path, out=out, compressor=compressor, **options)
    rows = [
        (
            device.name,
            str(out / device.name),
            str(len(device.responses)),
            f"{max(1000 * len(r.impulse.taps) / r.impulse.rate for r in device.responses):.1f}",
        )
        for device in devices
    ]
    print_table(("device", "folder", "responses", "longest (ms)"), rows, labels=2)


def _compressor(donor: str | None, settings: dict[str, float]) -> "Compressor | None":
    if donor is not None:
        compressor = devsim.load_device(donor).compressor
        if compressor is None:
            raise DevsimError(f"{donor} has no compressor to copy. Name another device.")
        return replace(compressor, **settings)
    if settings and not {"threshold_db", "ratio"} <= settings.keys():
        raise DevsimError("A compressor needs --threshold-db and --ratio, or --compressor-from.")
    return devsim.Compressor(**settings) if settings else None
