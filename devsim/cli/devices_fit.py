"""``devsim devices fit``."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import devsim
from devsim.cli.options import (
    jobs_option,
    json_option,
    location_pattern_option,
    source_device_option,
)
from devsim.cli.output import print_table


@click.command("fit")
@click.option("--source", type=Path, required=True, help="The folder or table of the clips.")
@click.option("--target", metavar="LABEL", required=True, help="The device to learn, such as s1.")
@click.option("--out", type=Path, default="devsim-out", show_default=True, help="Gets OUT/LABEL/.")
@click.option("--name", help="Another name for the device.  [default: LABEL, but sb for b]")
@source_device_option
@click.option("--target-folder", type=Path, help="Where LABEL's clips are, if not in the source.")
@click.option("--pairs", type=Path, help="A table with the columns source, target and identifier.")
@click.option(
    "--channel", default="mean", show_default=True, help="The source's: left, right or a number."
)
@location_pattern_option
@click.option(
    "--method",
    type=click.Choice(["auto", "waveform", "spectrum"]),
    default="auto",
    show_default=True,
    help="What to match. auto chooses by coherence.",
)
@click.option("--max-responses", default=36, show_default=True, help="The most responses to keep.")
@jobs_option
@json_option
def command(as_json: bool, **options: Any) -> None:
    """Learn a device from parallel clips.

    Clips pair by their TAU names, or by a table. The last fifth of every pair is held out, and the
    scores are medians over those parts, for all locations and for the worst.

    \b
    Example:
      devsim devices fit --source TAU-2020-mobile-development --target s1 --out devices
    """
    from devsim.devices.summary import compressor_text

    fit = devsim.fit_device(**options)
    compressor = fit.device.compressor
    if as_json:
        facts = {
            "folder": str(fit.folder),
            "method": fit.method,
            "coherence": fit.coherence,
            "pairs": fit.pairs,
            "responses": len(fit.device.responses),
            "compressor": compressor and asdict(compressor),
            "lags_ms": fit.lags_ms,
            "held_out_seconds": fit.held_out_seconds,
            "score": asdict(fit.score),
            "unprocessed": asdict(fit.unprocessed),
            "poor": fit.poor,
            "worst_location": fit.worst_location,
            "poor_locations": fit.poor_locations,
            "locations": {name: asdict(score) for name, score in fit.locations.items()},
        }
        click.echo(json.dumps(facts, indent=2))
        return
    verdict = "poor" if fit.poor else "good"
    if fit.poor_locations and not fit.poor:
        verdict = f"poor at {len(fit.poor_locations):,} of {len(fit.locations):,} locations"
    click.echo(
        f"Device:     {fit.folder}\n"
        f"Pairs:      {fit.pairs:,}, with a coherence of {fit.coherence:.2f}\n"
        f"Method:     {fit.method}\n"
        f"Responses:  {len(fit.device.responses)}\n"
        f"Compressor: {compressor_text(fit.device)}\n"
        f"Fit:        {verdict}, on {fit.held_out_seconds:,.0f} s of held-out audio\n"
    )
    scores = {
        "fitted device": fit.score,
        f"worst location, {fit.worst_location}": fit.locations[fit.worst_location],
        "doing nothing": fit.unprocessed,
    }
    rows = [
        (title, *(f"{figure:.1f}" for figure in asdict(score).values()))
        for title, score in scores.items()
    ]
    print_table(("held-out median", "SNR (dB)", "spectrum error (dB)", "level error (dB)"), rows)
