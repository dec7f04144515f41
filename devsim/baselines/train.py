"""``devsim train``: from a dataset's train list to a run's folder."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from devsim.augment.chooser import Chooser
from devsim.baselines.examples import Examples, FeatureTransform, check_labels
from devsim.baselines.extraction import OnTheFly, file_features, inspect_files, level_of_channel
from devsim.baselines.models import load_model
from devsim.baselines.results_folder import ResultsFolder
from devsim.baselines.run import (
    OPENL3_FILE,
    RUN_FILE,
    Run,
    RunOptions,
    RunRecord,
    RunResult,
    SeenDevices,
    open_run,
    run_files,
    write_run_files,
)
from devsim.baselines.weights import count
from devsim.dataset.leakage import apart_from, leaks, origins_of
from devsim.dataset.reader import Dataset, Splits, open_dataset
from devsim.devices.device import Device
from devsim.devices.lookup import SOURCE_DEVICE, DeviceSpecs, load_devices
from devsim.errors import DevsimError
from devsim.files.audio_reader import MEAN, channel_number
from devsim.files.writing import check_outside
from devsim.limits import check_range
from devsim.render.headroom import Headroom
from devsim.source.corpus import Source
from devsim.source.listing import Clip

DEFAULT_PROBABILITY = 0.5

_LEFT_OUT_NOTE = (
    "{:,} train clip(s) have the same audio as a test clip, or its location, and are left out."
)

log = logging.getLogger(__name__)


def train(
    dataset: str | Path,
    *,
    out: str | Path,
    model: str = "cnn",
    fold: int = 1,
    seed: int = 0,
    epochs: int | None = None,
    validation: float | None = None,
    devices: DeviceSpecs = (),
    probability: float | None = None,
    freq_mixstyle: bool = False,
    transforms: Sequence[FeatureTransform] = (),
    channel: str = MEAN,
    openl3_weights: str | Path | None = None,
    jobs: int | None = None,
) -> Run:
    """Train a model on a fold's train list. The same call resumes a run, or returns it finished.

    Args:
        dataset: A folder in TAU's layout.
        out: A folder for the run.
        model: ``cnn``, ``openl3``, ``linear``, ``keyword`` or a ``MODULE:NAME`` hook. A hook
            is given as that text, not as the object, since the run must import it again.
        fold: Whose train list is used.
        seed: Sets the initial weights and all draws.
        epochs: 200 for a network, and 60 for ``keyword``. For ``linear``, the draws per clip, 16.
        validation: The share of clips that choose a network's best epoch. The default is the
            dataset's validation list, or else 0.3 (none for ``keyword``). With 0, all clips are
            trained on, and the last epoch is kept.
        devices: Each A clip may go through one of them, drawn afresh in every epoch.
        probability: The chance that it does, 0.5 by default.
        freq_mixstyle: Mix the training batches' frequency statistics, after any ``transforms``.
        transforms: Applied in turn to the features of each training batch. For other settings of
            Freq-MixStyle, pass a ``devsim.baselines.freq_mixstyle.FreqMixStyle`` here.
        channel: ``mean``, ``left``, ``right`` or a number from 1.
        openl3_weights: A file to use in place of the download: torchopenl3's ``.pth.tar``, or
            OpenL3's own ``openl3_audio_mel256_music-v0_2_0.h5.gz``, which needs the ``sofa`` extra.
        jobs: How many cores to use. The default is all.

    >>> train("tau-dev", model="cnn", out="runs/cnn").kept_epoch
    """
    chosen, out = load_model(model, openl3_weights), Path(out).expanduser()
    added = load_devices(devices)
    if probability and not added:
        raise DevsimError("`probability=` is the chance of going through a `devices=`. Give one.")
    probability = DEFAULT_PROBABILITY if probability is None else probability
    check_range("`probability=`", probability, 0, 1)
    added = added if probability else []
    if freq_mixstyle:
        transforms = [*transforms, chosen.freq_mixstyle()]
    schedule = chosen.head.schedule(epochs, validation, seed, on_the_fly=bool(added or transforms))
    opened = open_dataset(dataset)
    check_outside(out, opened.listing.root)
    clips = _training_clips(opened, fold)
    notes = list(opened.notes)
    if left_out := len(opened.sides(fold).train) - len(clips):
        notes.append(_LEFT_OUT_NOTE.format(left_out))
    takes_list = validation is None and chosen.head.chooses_epoch
    held = _validation_clips(opened, fold, clips) if takes_list else []
    if held:
        notes.append(f"The dataset's validation list, of {len(held):,} clips, chooses the epoch.")
        log.info(notes[-1])
    clips += held
    _check_names(opened, added)
    if channel != MEAN:
        channel_number(channel)
    options = RunOptions(
        model=chosen.name,
        fold=fold,
        **asdict(schedule),
        channel=channel,
        devices={device.name: device.fingerprint for device in added},
        probability=float(probability) if added else 0.0,
        transforms=tuple(transform.name for transform in transforms),
    )

    folder = ResultsFolder(out / RUN_FILE, RunRecord)
    with folder.locked():
        paths = [opened.listing.path(clip.filename) for clip in clips]
        files = inspect_files(paths, jobs, channel)
        own_copy = out / OPENL3_FILE if (out / OPENL3_FILE).exists() else None
        front_end = chosen.front_end(files.rate, openl3_weights or own_copy)
        fingerprint = front_end.fingerprint(files.longest_seconds)
        if folder.begin(options, files.digest(clips, front_end), fingerprint, run_files(front_end)):
            run = open_run(out)
            run.check_network()
            return run
        seen = SeenDevices.of(opened, clips, added)
        origins = origins_of(opened, clips, [file.checksum for file in files])
        level_dbfs = level_of_channel(opened, files)
        if added:
            calibration_db = opened.recipe.options["calibration_db"] if opened.recipe else None
            chooser = Chooser(added, probability, seed, None, level_dbfs, calibration_db)
            trims_db = _trims_db(opened, files.rate, channel, chooser, jobs)
            # Other clips have been through a device already, unless the dataset has no A at all.
            has_a = any(clip.device == SOURCE_DEVICE for clip in clips)
            keys = [c.filename if c.device == SOURCE_DEVICE or not has_a else None for c in clips]
            on_the_fly = OnTheFly(
                front_end, paths, keys, chooser, files.rate, channel, jobs, trims_db=trims_db
            )
            examples = Examples(clips, on_the_fly, transforms)
        else:
            with file_features(front_end, files, jobs) as results:
                stored = list(results)
            examples = Examples(clips, lambda _, indexes: [stored[i] for i in indexes], transforms)
        examples = replace(examples, validation=frozenset(held))
        fitted = chosen.head.fit(examples, schedule, folder.work / "checkpoint.safetensors")
        write_run_files(out, fitted, front_end, origins, seen)
        result = RunResult(
            dataset=str(opened.listing.root.resolve()),
            classes=examples.classes,
            devices=dict(seen.fingerprints),
            level_dbfs=None if level_dbfs is None else float(level_dbfs),
            sample_rate=front_end.rate,
            audio_rate=files.rate,
            longest_seconds=files.longest_seconds,
            clips=len(clips),
            block_frames=fitted.block_frames,
            kept_epoch=fitted.kept_epoch,
            validation_accuracy=fitted.validation_accuracy,
            parameters=tuple(fitted.parameters),
            embedding=None if front_end.weights is None else count(front_end.weights),
            feature_probe=fingerprint,
            network_probe=chosen.network_fingerprint(fitted, len(examples.classes)),
            notes=tuple(notes),
            locations=tuple(sorted({clip.location for clip in clips})),
            stages=seen.stages,
        )
        folder.finish(result)
    return open_run(out)


def _training_clips(dataset: Dataset, fold: int) -> list[Clip]:
    split = dataset.sides(fold)
    if not split.train:
        raise DevsimError(
            f"Fold {fold} of {dataset.listing.root} has no train list, as a blind or unseen test "
            "set has none. Train on a set from `devsim build dev`, and give this one to `evaluate`."
        )
    split = split._replace(train=_without_copies(split, dataset))
    if found := leaks(split, fold, dataset.listing.lineage):
        raise DevsimError(
            f"{dataset.records} has {len(found):,} leak(s), so a score on it would be too high. "
            f"{' '.join(found[:3])} Keep each location's clips in one split."
        )
    check_labels(split.train, f"Fold {fold} of {dataset.records}")
    return split.train


def _without_copies(split: Splits, dataset: Dataset) -> list[Clip]:
    """Leave out the few clips that published folds share. More than a few are a leak to refuse."""
    kept = apart_from(split.train, split.test, dataset.listing.lineage)
    shared = len(split.train) - len(kept)
    if not shared or shared > len(kept):
        return split.train
    log.warning(_LEFT_OUT_NOTE.format(shared))
    return kept


def _validation_clips(dataset: Dataset, fold: int, train: Sequence[Clip]) -> list[Clip]:
    """Return the published validation list, as far as it can choose an epoch without a leak."""
    labels = {clip.label for clip in train}
    listed = (clip for clip in dataset.validation(fold) if clip.label in labels)
    return apart_from(listed, dataset.sides(fold).test, dataset.listing.lineage)


def _check_names(dataset: Dataset, added: Sequence[Device]) -> None:
    known = dataset.recipe.devices if dataset.recipe else {}
    listed = {clip.device for clip in dataset.listing.clips}
    for device in added:
        if device.name in listed and known.get(device.name) != device.fingerprint:
            raise DevsimError(
                f"{dataset.records} has a device {device.name} that is not the {device.name} of "
                "`devices=`, and scores could not tell them apart. Use devices with other names, "
                "such as those of `devsim devices new`."
            )


def _trims_db(
    dataset: Dataset, rate: int, channel: str, chooser: Chooser, jobs: int | None
) -> dict[str, float]:
    """Return the dataset's own trims, and those that ``generate`` would give other devices.

    One with an overload stage clips on purpose, and gets none.
    """
    recipe, listing = dataset.recipe, dataset.listing
    present = {clip.device for clip in listing.clips}
    source = Source(
        listing.root, listing, SOURCE_DEVICE if SOURCE_DEVICE in present else min(present), channel
    )
    seed = recipe.seed if recipe else 0
    trial = Headroom(source, rate, seed, 0.0, chooser.level_dbfs, chooser.calibration_db)
    others = {
        name: device
        for name, device in chooser.devices.items()
        if name not in present and not device.overload
    }
    return trial.trims_db(others, jobs) | (recipe.trims_db if recipe else {})
