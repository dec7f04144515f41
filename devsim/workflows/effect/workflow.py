"""``devsim effect``: does training on simulated devices help on devices that were never met?"""

import logging
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Unpack

from devsim.baselines.extraction import AudioFiles, inspect_files
from devsim.baselines.models import Model, load_model
from devsim.baselines.results_folder import JobRecord, ResultsFolder
from devsim.baselines.train import DEFAULT_PROBABILITY
from devsim.devices.device import Device
from devsim.devices.distance import check_distinct
from devsim.devices.lookup import DeviceSpecs, distinct_devices, select_devices
from devsim.errors import DevsimError
from devsim.evaluation.metrics import UNLOCATED_NOTE
from devsim.files.audio_reader import MEAN, channel_number
from devsim.files.writing import write_text
from devsim.hashing import stable_hash
from devsim.limits import check_range
from devsim.plan.splits import check_locations_known, is_drawn
from devsim.source.corpus import SYNTHETIC_NOTE, Source, SourceOptions
from devsim.workflows.effect.design import (
    MAX_SEEDS,
    TURNS,
    Condition,
    Design,
    choose_conditions,
    choose_families,
    choose_test_devices,
    choose_trials,
    device_sets,
    split_notes,
    trials_on_field,
)
from devsim.workflows.effect.experiment import ClipVersions, Experiment, trims_note
from devsim.workflows.effect.result import (
    EFFECT_FILE,
    PLOT_FILE,
    PREDICTIONS_FILE,
    Effect,
    save_effect_plot,
)
from devsim.workflows.effect.scoring import predictions_table, scored_conditions
from devsim.workflows.effect.sources import field_notes, open_sources, simulated_devices

CIRCULAR_NOTE = (
    "Modelled devices are both trained and tested on, which flatters the result. For a fair "
    "test, give measured ones (`devsim devices import`) as --test-device, or real recordings as "
    "--test-source."
)
FAMILY_NOTES = {
    "paper": "The paper's family was tuned on ESC-10, through 16 of MicIRP's vintage microphones.",
    "consumer": (
        "The consumer family was shaped by published figures of hardware, and by the spreads of "
        "level, noise and spectrum among the speakers of Speech Commands' test set. Accuracy on "
        "91 of them was checked too, and led to more noise, so a test on those is not blind."
    ),
}

_LONGEST_KEYWORD_SECONDS = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class EffectOptions:
    """The settings that a rerun must repeat.

    They are lists of named entries, since order matters to unfinished work. A device comes with its
    fingerprint, a trial with a hash of its test clips, and a condition with its transforms, if any.
    The first release had no ``probability``, and gave A and each device an equal share.
    """

    model: str
    epochs: int
    validation: float
    seed: int
    channel: str = MEAN
    on_the_fly: bool
    conditions: list[tuple[str, list[tuple[str, str]]]]
    test_devices: list[tuple[str, str]]
    trials: list[tuple[str, str]]
    transforms: tuple[tuple[str, str], ...] = ()
    probability: float | None = None


def effect(
    source: str | Path | None = None,
    *,
    out: str | Path = "devsim-out",
    model: str | None = None,
    devices: DeviceSpecs = (),
    new_devices: int | None = None,
    family: str | Sequence[str] = (),
    probability: float | None = None,
    compare: str | None = None,
    conditions: Mapping[str, DeviceSpecs | Condition] | None = None,
    test_devices: DeviceSpecs = (),
    test_source: str | Path | None = None,
    seed: int = 0,
    seeds: int | None = None,
    epochs: int | None = None,
    validation: float | None = None,
    on_the_fly: bool = False,
    channel: str = MEAN,
    files_are_independent: bool = False,
    openl3_weights: str | Path | None = None,
    jobs: int | None = None,
    **source_options: Unpack[SourceOptions],
) -> Effect:
    """Compare a model trained on A alone with one trained on A and devices, in equal steps.

    The same call resumes an unfinished experiment, and returns a finished one.

    Args:
        source: Labelled audio from one good recorder. The default is the synthetic sample.
        out: A folder for the result, its plot and the predictions.
        model: As in ``train``, like ``epochs``, ``validation``, ``channel`` and ``openl3_weights``.
            The default is ``linear``; with ``compare``, ``keyword`` for short clips, else ``cnn``.
        devices: Devices to train on, beside A.
        new_devices: How many to draw from the family besides. Without this or other devices, it
            takes the whole consumer pool, or 16 of the paper's family.
        family: ``consumer``, the default, or ``paper``. Each of several is a condition.
        probability: The share of training that goes through a device, 0.5 by default. Unless it is
            ``on_the_fly``, that moves in steps of 0.05.
        compare: ``freq-mixstyle`` trains each condition with that as well.
        conditions: Further sets of devices to compare, by name.
        test_devices: By default, the built-in ones that are not trained on.
        test_source: Real recordings to test on, in place of test devices. All of the source is
            then trained on.
        seed: Chooses new devices, angles and draws.
        seeds: Trials per fold, or splits by location of a source without folds.
        on_the_fly: Draw a device and an angle for each clip in every epoch.
        files_are_independent: As in ``build``.
        jobs: How many cores to use. The default is all.
        source_options: As in ``build``. The test source takes ``location_pattern``, ``exclude`` and
            ``labels_as_typed`` too, and if both are tables, all but ``source_device``.

    >>> result = effect("esc10", out="effect", test_devices="microphones")
    >>> result.conditions["A + consumer"].difference.unseen
    """
    out = Path(out).expanduser()
    folder = ResultsFolder(out / EFFECT_FILE, JobRecord[EffectOptions, Effect])
    _check_options(compare, probability, seeds, channel)
    if test_source is not None and test_devices:
        raise DevsimError("`test_source=` is tested as it is. Leave it or `test_devices=` out.")
    default_family, default_probability = _defaults_of(folder)
    probability = default_probability if probability is None else float(probability)
    given, _ = select_devices(devices)
    asked = [family] if isinstance(family, str) else family
    families = choose_families(
        asked, new_devices, others_given=bool(given or conditions), default=default_family
    )

    opened, field = open_sources(source, test_source, channel, source_options)
    parts = [(opened, opened.clips), *([(field, field.listing.clips)] if field else [])]
    for part, own in parts:
        part.check_outside(out)
        part.check_labels_differ()
        if not files_are_independent and (field or is_drawn(part)):
            check_locations_known(part)
        part.listing.find_files(clip.filename for clip in own)
    clips = [clip for _, own in parts for clip in own]
    paths = [part.listing.path(clip.filename) for part, own in parts for clip in own]
    files = inspect_files(paths, jobs, channel)
    source_files = AudioFiles(files[: len(opened.clips)])
    field_files = AudioFiles(files[len(opened.clips) :])

    chosen = _chosen_model(model, source_files, openl3_weights, needs_spectrograms=bool(compare))
    schedule = chosen.head.schedule(epochs, validation, seed, on_the_fly=on_the_fly)
    rival = chosen.freq_mixstyle() if compare else None
    sets = device_sets(given, families, new_devices, seed)
    compared = choose_conditions(sets, conditions or {}, rival)
    seeded = chosen.head.seeded or on_the_fly or any(c.transforms for c in compared.values())
    if field:
        unseen, trials = [], trials_on_field(opened, field, seed, seeds, seeded=seeded)
    else:
        unseen = choose_test_devices(test_devices, compared)
        trials = choose_trials(opened, seed, seeds, seeded=seeded)
    design = Design(clips, compared, unseen, trials, probability, seed)
    if field:
        check_distinct(simulated_devices(field), design.training_devices, "training")
    options = EffectOptions(
        model=chosen.name,
        **asdict(schedule),
        channel=channel,
        on_the_fly=bool(on_the_fly),
        conditions=[(name, _fingerprints(each.devices)) for name, each in compared.items()],
        test_devices=_fingerprints(unseen),
        trials=[(trial.name, f"{stable_hash(*trial.test):016x}") for trial in trials],
        transforms=tuple((name, t.name) for name, c in compared.items() for t in c.transforms),
        probability=probability,
    )

    with folder.locked():
        front_end = chosen.front_end(source_files.rate, openl3_weights)
        digest = files.digest(clips, front_end)
        fingerprint = front_end.fingerprint(files.longest_seconds)
        if stored := folder.begin(options, digest, fingerprint, [PLOT_FILE, PREDICTIONS_FILE]):
            return stored
        locations = [clip.location for clip in clips]
        every = distinct_devices([*design.training_devices, *unseen])
        audio = ClipVersions(
            paths, locations, every, front_end.rate, opened.level_dbfs, seed, channel
        )
        experiment = Experiment(
            design, audio, front_end, chosen.head, folder.work, on_the_fly, jobs
        )
        store = experiment.store  # first, as its progress bars would not show inside training's
        predicted = experiment.run(schedule)
        tested = {clips[index] for trial in trials for index in trial.test}
        notes = [*(FAMILY_NOTES[name] for name in families), *_notes(opened, field, design, seeded)]
        if field:
            notes += field_notes(opened, field, field_files, source_files.rate, front_end.rate)
        if store.trims_db.any():
            notes.append(trims_note(audio.trimmed(store.trims_db)))
        result = Effect(
            model=chosen.name,
            conditions=scored_conditions(design, predicted, seeded=seeded),
            trials=[trial.name for trial in trials],
            test_clips=len(tested),
            test_locations=len({clip.location for clip in tested}),
            gain_db=store.gain_db,
            clipped_share=store.clipped_share,
            notes=notes,
            chance=1 / len({clip.label for clip in opened.clips}),
        )
        write_text(out / PREDICTIONS_FILE, predictions_table(design, predicted))
        save_effect_plot(result, out / PLOT_FILE)
        folder.finish(result)
    return result


def _check_options(
    compare: str | None, probability: float | None, seeds: int | None, channel: str
) -> None:
    if compare not in (None, "freq-mixstyle"):
        raise DevsimError(f"`compare=` is {compare!r}; give freq-mixstyle, or leave it out.")
    if probability is not None:
        check_range("`probability=`", probability, 1 / TURNS, 1)
    if seeds is not None:
        check_range("`seeds=`", seeds, 1, MAX_SEEDS)
    if channel != MEAN:
        channel_number(channel)


def _defaults_of(folder: ResultsFolder[EffectOptions, Effect]) -> tuple[str, float | None]:
    """Return the default family and probability. A folder of the first release keeps its own."""
    stored = folder.stored_options()
    if stored is None or stored.probability is not None:
        return "consumer", DEFAULT_PROBABILITY
    log.warning(
        f"{folder.path} keeps the defaults that it was made with: the paper's family, and an equal "
        "share for A and each device. For today's, give another `out=`."
    )
    return "paper", None


def _chosen_model(
    name: str | None, files: AudioFiles, weights: str | Path | None, *, needs_spectrograms: bool
) -> Model:
    if name is None and needs_spectrograms:
        is_short = statistics.median(file.seconds for file in files) <= _LONGEST_KEYWORD_SECONDS
        name = "keyword" if is_short else "cnn"
        log.info("The model is %s, as Freq-MixStyle needs a network.", name)
    return load_model("linear" if name is None else name, weights)


def _fingerprints(devices: Sequence[Device]) -> list[tuple[str, str]]:
    return [(device.name, device.fingerprint) for device in devices]


def _notes(source: Source, field: Source | None, design: Design, seeded: bool) -> Iterator[str]:
    if source.synthetic:
        yield SYNTHETIC_NOTE
    if not field:
        yield from split_notes(source)
    splits = (design.training_devices, design.test_devices)
    if all(any(device.origin == "modelled" for device in devices) for devices in splits):
        yield CIRCULAR_NOTE
    if seeded and len(design.trials) == 1:
        yield "One trial cannot tell an effect from the luck of training. Give more --seeds."
    tested = field.listing.clips if field else source.clips
    if any(clip.filename in (field or source).listing.unlocated for clip in tested):
        yield UNLOCATED_NOTE
