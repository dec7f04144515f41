"""Hugging Face's audiofolder: a folder per split, with the audio and ``metadata.jsonl``.

JSON, because ``datasets`` would read the labels ``NA`` and ``007`` in a CSV as null and 7.
"""

import json
import shutil
from collections.abc import Sequence

from devsim.export.copying import BLOCK_BYTES, checked_audio
from devsim.export.examples import Contents, Example
from devsim.export.job import Job
from devsim.parallel import batched, parallel_map

_BATCH_CLIPS = 32  # enough to hide the cost of scheduling short clips

USAGE = 'splits = datasets.load_dataset("path/to/this/folder")'


def write_split(split: str, examples: list[Example], job: Job) -> None:
    """Write ``<split>/``."""
    target = job.folder / split
    target.mkdir()

    def copy(batch: Sequence[Example]) -> int:
        for example in batch:
            with checked_audio(example) as audio, open(target / example.audio_name, "xb") as file:
                shutil.copyfileobj(audio, file, BLOCK_BYTES)
        return len(batch)

    with parallel_map(copy, batched(examples, _BATCH_CLIPS), jobs=job.jobs) as counts:
        for count in counts:
            job.advance(count)
    with open(target / "metadata.jsonl", "x", encoding="ascii", newline="") as file:
        file.writelines(
            json.dumps({"file_name": e.audio_name, **e.fields}) + "\n" for e in examples
        )


def card_header(contents: Contents) -> str:
    """Return the README's front matter, from which ``datasets`` learns of the unused split."""
    splits = "".join(f"  - split: {name}\n    path: {name}/*\n" for name in contents.splits)
    return (
        "---\ntask_categories:\n- audio-classification\n"
        f"configs:\n- config_name: default\n  data_files:\n{splits}---\n\n"
    )
