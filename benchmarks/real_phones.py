"""How close `devices fit` and `devices match` come to a real phone, and to hidden presets.

Needs $DEVSIM_TEST_DATA, with two-phones/ and speech-commands/. Nothing that it makes is kept.

    python benchmarks/real_phones.py [phones] [presets] [scale]
"""

import logging
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

import devsim

sys.path.insert(0, str(Path(__file__).parents[1]))  # the tests hold the measures
from tests.acquire import simulation as sim

DATA = Path(os.environ.get("DEVSIM_TEST_DATA", "."))
GOOD, FIELD = DATA / "speech-commands/good", DATA / "speech-commands/field"


def written(folder, clips):
    for n, clip in enumerate(clips):
        sim.write(folder / f"{n:04}.wav", np.clip(clip, -1, 1), subtype="PCM_16")
    return folder


def phones(work):
    """Learn from the first half of a room's pairs, and put the second through `generate`."""
    for room in ("anechoic", "apartment"):
        learnt, new = sim.phones(DATA, room)
        sources, targets = zip(*learnt, strict=True)
        here = work / room
        written(here / "new", [x for x, _ in new])

        def generated_db(device, here=here, new=new):
            devsim.generate(
                device, source=here / "new", out=here / f"{device.name}-set", rate=sim.RATE
            )
            files = sorted((here / f"{device.name}-set/audio").iterdir())
            pairs = zip(files, new, strict=True)
            return sim.phones_error_db([(soundfile.read(f)[0], y) for f, (_, y) in pairs])

        def corrected_db(sources, targets, new=new):
            return sim.phones_error_db(new, sim.spectrum_correction_db(sources, targets))

        folders = written(here / "a", sources), written(here / "b", targets)
        errors = {
            "nothing": sim.phones_error_db(new),
            "spectrum correction": corrected_db(sources, targets),
            "fit": generated_db(devsim.fit_device(*folders, out=here / "out").device),
        }
        for first, way in enumerate(("even to odd", "odd to even")):
            halves = sources[first::2], targets[1 - first :: 2]
            folders = map(written, (here / f"a{first}", here / f"b{first}"), halves)
            (device,) = devsim.match_devices(*folders, out=here / "out").devices
            errors[f"correction, {way}"] = corrected_db(*halves)
            errors[f"match, {way}"] = generated_db(device)
            for twin in "12":  # a set needs two recorders, so the one phone stands for both
                written(here / f"set{first}/{twin}", halves[1])
            options = {"out": here / "out", "per_location": True, "location_pattern": r"^\d"}
            match = devsim.match_devices(here / f"a{first}", here / f"set{first}", **options)
            errors[f"per location, {way}"] = generated_db(match.devices[0])
        for name, error_db in errors.items():
            print(f"{room:10} {name:25} {error_db:.2f} dB")


def presets(work):
    """Match each preset from unpaired clips of speech."""
    for preset in devsim.load_devices("presets"):
        errors, found, floor = sim.hidden_preset_errors(DATA, preset, work / preset.name)
        print(
            f"{preset.name:18} response {np.sqrt(np.mean(errors**2)):.1f} dB RMS, worst band "
            f"{np.abs(errors).max():.1f}; pauses {found:.1f} dBFS against {floor:.1f}"
        )


def scale(work):
    """Match 100 recorders, with 1 hour and then 4 hours of audio in all."""
    clips = [soundfile.read(file)[0] for file in sorted(FIELD.glob("*/*.flac"))[:900]]
    for hours in (1, 4):
        for recorder in range(100):
            audio = np.tile(np.concatenate(clips[recorder::100]), 4 * hours)
            sim.write(work / f"{hours}/{recorder}.wav", audio, subtype="PCM_16")
        wall, cpu = time.perf_counter(), time.process_time()
        devsim.match_devices(GOOD, work / str(hours), out=work / f"out{hours}", per_location=True)
        print(
            f"{hours} h: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s of "
            f"CPU, peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB"
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for part in (scale, phones, presets):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
