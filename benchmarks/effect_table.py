"""Make the table of measured microphones in docs/effect.md, as Markdown.

    python benchmarks/effect_table.py ESC10 MICIRP --out effect-table
    python benchmarks/effect_table.py ESC10 MICIRP --out effect-table --shares 0.25 0.5 0.75 0.95

ESC10 is ESC-10 with its five folds, in TAU's layout. MICIRP holds the responses that
``microphones.py`` names. With ``--shares`` it tries those values of ``probability``, and tests on
the tuning microphones, never on the held-out ones. A rerun resumes. Without a GPU, each
of the CNN's seeds takes 45 minutes of one core.
"""

import argparse
import logging
from pathlib import Path

from microphones import HELD_OUT, TUNING

import devsim
from devsim.workflows.effect.result import Effect

SEEDS = {"cnn": 3, "linear": 1}


def imported(folder: Path, files: list[str], out: Path) -> list[devsim.Device]:
    """Return one linear device for each response."""
    return [device for file in files for device in devsim.import_devices(folder / file, out=out)]


def show(title: str, result: Effect) -> None:
    """Print a result's table by condition, and its sentences."""
    header, rows = result.table()
    lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
    print(title, "", *lines, "", *result.summary(), *result.notes, "", sep="\n", flush=True)


def main() -> None:
    """Run the experiments, and print the table."""
    parser = argparse.ArgumentParser(description="Compare the families on measured microphones.")
    parser.add_argument("esc10", type=Path)
    parser.add_argument("micirp", type=Path)
    parser.add_argument("--out", type=Path, default=Path("effect-table"))
    parser.add_argument("--models", nargs="+", choices=list(SEEDS), default=list(SEEDS))
    parser.add_argument("--shares", nargs="+", type=float, metavar="P")
    parser.add_argument("--seeds", type=int, help="In place of 3 for the CNN.")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("devsim").setLevel(logging.INFO)

    tuning = imported(arguments.micirp, TUNING, arguments.out / "tuning")
    held_out = imported(arguments.micirp, HELD_OUT, arguments.out / "held-out")
    experiments = {
        f"-{share}": {"probability": share, "test_devices": tuning}
        for share in arguments.shares or ()
    } or {"": {"conditions": {"A + 16 measured": tuning}, "test_devices": held_out}}
    for model in arguments.models:
        for suffix, options in experiments.items():
            result = devsim.effect(
                arguments.esc10,
                out=arguments.out / f"{model}{suffix}",
                model=model,
                family=["paper", "consumer"],
                seeds=arguments.seeds or SEEDS[model],
                **options,
            )
            show(f"{model}{suffix}", result)


if __name__ == "__main__":
    main()
