"""``devsim devices show``."""

from pathlib import Path

import click


@click.command("show", short_help="Describe and plot a device.")
@click.argument("device")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default=".",
    metavar="PATH",
    help="The plot: a .png, .svg or .pdf file, or a folder for NAME.png.  [default: ./NAME.png]",
)
@click.option("--no-plot", is_flag=True, help="Only print the description.")
def command(device: str, out: Path, no_plot: bool) -> None:
    """Describe DEVICE, and plot its responses by angle and its compressor's curve.

    DEVICE is a built-in name or a device's folder.

    \b
    Example:
      devsim devices show S7 --out s7.svg
    """
    from devsim.devices.lookup import load_device
    from devsim.devices.summary import describe

    shown = load_device(device)
    facts = describe(shown)
    if not no_plot:
        from devsim.devices.plots import save_device_plot

        path = out / f"{shown.name}.png" if out.is_dir() or not out.suffix else out
        save_device_plot(shown, path)
        facts["Plot"] = str(path)
    width = max(map(len, facts))
    for heading, text in facts.items():
        click.echo(f"{heading:{width}}  {text}")
