"""The commands that make a device from real hardware."""

import json
from collections import Counter
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import click

import devsim
from devsim.cli.options import (
    jobs_option,
    json_option,
    listing_options,
    location_pattern_option,
    print_table,
    source_device_option,
    source_dry_run_option,
    source_options,
)
from devsim.errors import DevsimError, abbreviate

_out_option = click.option(
    "--out", type=Path, default="devsim-out", show_default=True, help="Gets OUT/NAME/."
)
_reference_dbfs_option = click.option(
    "--reference-dbfs",
    type=float,
    help="The corpus level that the threshold suits.  [default: a fixed threshold]",
)


@click.command("import")
@click.argument("path", type=Path)
@click.option("--name", help="The device's name, or the prefix of several.  [default: from PATH]")
@_out_option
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
@click.option(
    "--directions-from", metavar="DEVICE", help="Curves: borrow this device's angles, as S7's."
)
@click.option("--force", is_flag=True, help="Import audio that looks like a recording.")
@click.option("--compressor-from", metavar="DEVICE", help="Copy this device's compressor.")
@click.option("--threshold-db", type=float, help="The compressor's threshold.")
@click.option("--ratio", type=float, help="The compressor's ratio.")
@click.option("--knee-db", type=float, help="The width of its knee.  [default: 0]")
@click.option("--attack-ms", type=float, help="Its attack time.  [default: 5]")
@click.option("--release-ms", type=float, help="Its release time.  [default: 120]")
@click.option("--makeup-db", type=float, help="Its make-up gain.  [default: 0]")
@_reference_dbfs_option
@click.option("--credit", default="", help="Who measured the responses.")
@click.option("--licence", "--license", default="", help="The terms that they come under.")
def import_command(path: Path, out: Path, compressor_from: str | None, **options: Any) -> None:
    """Make devices from impulse responses or data sheets.

    PATH is a WAV file, a SOFA file, a table of frequency and level (.csv, .frd, .txt), or a folder.
    In a folder, files whose names differ only in an angle (mic_90deg.wav, az090.wav) make one
    device, and every other file makes its own. Without compressor options the device is linear.
    Silence and steady noise are cut from the ends, and one gain brings the whole device to 0 dB
    from 200 Hz to 4 kHz.

    A table (.csv, .tsv, .frd, .txt, .cal or .dat) gives Hz and dB in its first two columns, unless
    a header names others, or says kHz. Titles, comments, units, decimal commas and a phase column
    do no harm. The response is minimum-phase, at 48 kHz. Past an end of the table it stays level,
    or goes on falling if it has rolled off.

    A SOFA file must hold FIR, FIR-E or FIRE data. Each emitter is a direction as the listener sees
    it, with 90 degrees on the left. Silent ones are left out, and the file's licence is kept.

    \b
    How names are read:
      mic_90Deg_24bit, mic_-30deg, az090, angle90, 90deg/response   angles
      mic_22.5deg, mic_22,5deg, mic_22p5deg                         22.5 degrees
      mic_22_5deg                  the same, if that unites it with other files
      L0e090a (MIT KEMAR), IRC_1002_C_R0195_T090_P000 (Listen)      angles
      mic_0, mic_45, mic_90        angles, if they include 0 and look regular
      take1_0deg, take2_90deg      one device, as with rec, run, track, trial, meas
      SM57_0deg, SM58_90deg        two devices, since another number differs
      Altec_639, RCA_77DX_1        model numbers

    \b
    Limits:
      a file of 60 s, and a response of 5 s once trimmed; 1,024 responses in a
      device; 1,000 devices; 1,000,000 SOFA directions; 200,000 points and 16 MB
      in a table

    \b
    Example:
      devsim devices import responses/ --name phone --compressor-from S7 --out devices
    """
    names = [setting.name for setting in fields(devsim.Compressor)]
    settings = {name: value for name in names if (value := options.pop(name, None)) is not None}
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


def _compressor(donor: str | None, settings: dict[str, float]) -> "devsim.Compressor | None":
    if donor is not None:
        compressor = devsim.load_device(donor).compressor
        if compressor is None:
            raise DevsimError(f"{donor} has no compressor to copy. Name another device.")
        return replace(compressor, **settings)
    if settings and not {"threshold_db", "ratio"} <= settings.keys():
        raise DevsimError("A compressor needs --threshold-db and --ratio, or --compressor-from.")
    return devsim.Compressor(**settings) if settings else None


@click.command("sweep", short_help="Write the test signal for `devices measure`.")
@click.option(
    "--out", type=Path, default="devsim-out", show_default=True, help="A folder, or a .wav path."
)
def sweep_command(out: Path) -> None:
    """Write the test signal for `devices measure`, with instructions.

    \b
    Example:
      devsim devices sweep --out measurement
    """
    path = devsim.write_sweep(out)
    notes = path.with_suffix(".txt")
    click.echo(f"Wrote {path}, and these instructions as {notes}.\n")
    click.echo(notes.read_text(encoding="utf-8"), nl=False)


@click.command("measure")
@click.argument("recordings", nargs=-1, required=True, type=Path)
@click.option("--name", help="The device's name.  [default: from the files' names]")
@_out_option
@click.option(
    "--reference", type=Path, help="A good recorder's take, which removes loudspeaker and room."
)
@click.option("--channel", help="Where channels differ: left, right, mean or a number.")
@_reference_dbfs_option
@jobs_option
def measure_command(**options: Any) -> None:
    """Make a device from its recordings of the test signal.

    RECORDINGS are files or a folder, one file per angle, named as in phone_90deg.wav.
    `devsim devices sweep` writes the signal and says how to record it. A recording may start at any
    time, last up to 300 s and drift by up to 1,000 ppm.

    Two sweeps give the start and the drift. Steps of pink noise between them give the response and
    the compressor, and what these leave unexplained becomes the noise floor. The table shows how
    much of each recording the device explains (SNR), and the band that is certain to about 1 dB.

    With --reference, the threshold and the make-up gain are on that recorder's scale. Without it
    they depend on the playback volume. A device that shows no compression gets unit gain. Noise
    near the threshold spoils the compressor's curve, because it works the compressor too.

    \b
    Example:
      devsim devices measure takes/ --reference reference.wav --name phone --out devices
    """
    result = devsim.measure_device(**options)
    _echo_device(result.device, result.folder)
    click.echo()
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


@click.command("fit")
@click.option(
    "--source", type=Path, required=True, help="The good recorder's folder, table or file."
)
@click.option(
    "--target",
    metavar="DEVICE|PATH",
    required=True,
    help="The device to learn, such as s1, or its folder or file.",
)
@_out_option
@click.option("--name", help="Another name for the device.  [default: DEVICE, but sb for b]")
@source_options
@click.option("--target-folder", type=Path, help="Where DEVICE's clips are, if not in the source.")
@click.option("--pairs", type=Path, help="A table with the columns source, target and identifier.")
@click.option(
    "--channel", default="mean", show_default=True, help="The source's: left, right or a number."
)
@click.option(
    "--method",
    type=click.Choice(["auto", "waveform", "spectrum"]),
    default="auto",
    show_default=True,
    help="What to match. auto chooses by the scores.",
)
@click.option("--max-responses", default=36, show_default=True, help="The most responses to keep.")
@jobs_option
@json_option
@source_dry_run_option
def fit_command(as_json: bool, **options: Any) -> None:
    """Learn a device from parallel clips.

    Clips pair by their names or by a table, and may have been started minutes apart. A fifth of
    the audio is held out. Its scores choose the method and the number of responses, and a device
    that is no better than doing nothing is not written. Without pairs, use `devices match`.

    The waveform method suits a filtered copy of the source, and gives responses of up to 0.55 s
    with their phase. It wins outright if it predicts held-out audio to 20 dB, or misses only added
    noise. The spectrum method suits recorders that stood apart or drift, and gives minimum-phase
    responses. There one plain filter is the device to beat: a compressor or several responses must
    cut its error by a fifth. With several, each location keeps its own and new ones draw one.

    The scores are medians over the held-out audio, rendered as `generate` would. A fit is poor
    below 20 dB SNR, or by the spectrum method if it leaves over 2 dB, or over three quarters, of
    the spectrum error. The device adds no delay, and its levels follow the corpus's.

    Paths in a table of pairs start from the source's folder or the table's. Its identifier column
    is optional, and gives locations where the source has none.

    \b
    Limits:
      500,000 pairs, of 0.5 s or more, at 20,000 locations; starts under 20 minutes
      apart. It fits an even share of 20 minutes for each location, but at least
      5 s, and scores up to 2,000 excerpts of 12 s.

    \b
    Example:
      devsim devices fit --source TAU-2020-mobile-development --target s1 --out devices
      devsim devices fit --source recorder.wav --target phone.m4a --out devices
    """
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
            "gain_db": fit.device.gain and fit.device.gain.db,
            "noise_dbfs": fit.device.noise and fit.device.noise.level_dbfs,
            "lags_ms": fit.lags_ms,
            "held_out_seconds": fit.held_out_seconds,
            "score": asdict(fit.score),
            "at_own_locations": asdict(fit.at_own_locations),
            "at_new_locations": asdict(fit.at_new_locations),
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
    _echo_device(fit.device, fit.folder)
    click.echo(
        f"Pairs:      {fit.pairs:,}, with a coherence of {fit.coherence:.2f}\n"
        f"Method:     {fit.method}\n"
        f"Responses:  {len(fit.device.responses)}\n"
        f"Fit:        {verdict}, on {fit.held_out_seconds:,.0f} s of held-out audio\n"
    )
    scores = {"fitted device": fit.score}
    if len(fit.device.responses) > 1:
        scores["at its own locations"] = fit.at_own_locations
        scores["at new locations"] = fit.at_new_locations
    scores |= {
        f"worst location, {fit.worst_location}": fit.locations[fit.worst_location],
        "doing nothing": fit.unprocessed,
    }
    rows = [
        (title, *(f"{figure:.1f}" for figure in asdict(score).values()))
        for title, score in scores.items()
    ]
    print_table(("held-out median", "SNR (dB)", "spectrum error (dB)", "level error (dB)"), rows)


@click.command("match")
@click.option("--source", type=Path, required=True, help="The good recorder's folder or table.")
@click.option("--target", type=Path, required=True, help="That of the audio from the field.")
@click.option("--name", help="The device's name, or the prefix of several.  [default: from TARGET]")
@_out_option
@click.option(
    "--per-location", is_flag=True, help="One device for each recorder or speaker: NAME_<location>."
)
@location_pattern_option
@source_device_option
@listing_options
@click.option("--target-device", metavar="NAME", help="Which of the target's rows to match.")
@click.option(
    "--channel", default="mean", show_default=True, help="The source's: left, right or a number."
)
@click.option("--target-channel", default="mean", show_default=True, help="The target's.")
@click.option("--force", is_flag=True, help="Go on though the kinds of sound plainly differ.")
@jobs_option
@json_option
def match_command(as_json: bool, **options: Any) -> None:
    """Make devices like those of unlabelled, unpaired audio.

    Both folders must hold the same kind of sound, such as speech. The table and OUT/NAME.png
    compare source, simulated and real audio, on a fifth of the clips that was held out. The
    devices are then matched again to all clips.

    In each band, the target's power is taken as the source's times a gain, plus noise. Each frame
    is compared with the most similar one of the other folder, so it matters little how often a
    sound occurs. A band limit, clipping, a suppressor, a gate and padded ends are added where the
    target shows them. Of a compressor, an AGC or a codec it learns only the average effect.

    Where --per-location gives several devices, each also varies from one location of your corpus
    to the next: in gain, in the shape of its noise, and among responses that are drawn around the
    best estimate, with random early reflections.

    It reads 2,000 excerpts of 4 s from each folder, but 16 for each of up to 1,000 locations. A set
    of devices appears only once all are written, so after a kill, run the command again.

    \b
    Example:
      devsim devices match --source studio --target field --name field --per-location --out devices
    """
    match = devsim.match_devices(**options)
    if as_json:
        facts = {
            "folders": list(map(str, match.folders)),
            "plot": str(match.plot),
            "held_out_seconds": match.held_out_seconds,
            "held_out": {
                name: {key: value for key, value in asdict(row).items() if isinstance(value, float)}
                for name, row in match.held_out.items()
            },
        }
        click.echo(json.dumps(facts, indent=2))
        return
    if len(match.devices) == 1:
        _echo_device(match.devices[0], match.folders[0])
    else:
        stages = Counter(stage.table for device in match.devices for stage in device.stages)
        click.echo(f"Devices:    {len(match.devices):,}, as {abbreviate(match.folders, 2)}")
        click.echo(f"Stages:     {', '.join(f'{name} in {n:,}' for name, n in stages.items())}")
    click.echo(f"Plot:       {match.plot}\n")
    rows = [
        (
            name,
            *(f"{db:.1f}" for db in (r.loud_dbfs, r.quiet_dbfs, r.loud_error_db, r.quiet_error_db)),
            *(f"{share:.0%}" for share in (r.clipped_share, r.muted_share)),
        )
        for name, r in match.held_out.items()
    ]
    levels = ("loud (dBFS)", "quiet (dBFS)", "loud error (dB)", "quiet error (dB)")
    print_table((f"held out, {match.held_out_seconds:,.0f} s", *levels, "clipped", "muted"), rows)


def _echo_device(device: "devsim.Device", folder: Path) -> None:
    from devsim.devices.summary import compressor_text

    click.echo(f"Device:     {folder}")
    facts = {stage.table: stage.describe() for stage in device.stages}
    for table, text in (facts | {"compressor": compressor_text(device)}).items():
        click.echo(f"{table.capitalize() + ':':12}{text}")


COMMANDS = (import_command, sweep_command, measure_command, fit_command, match_command)
