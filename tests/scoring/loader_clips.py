"""A dataset in a module of its own, so that spawned workers can import it."""

import numpy as np


class Draws:
    """Each item is the checksum of one fixed clip after the transform."""

    def __init__(self, transform, keyed=False):
        self.transform, self.keyed = transform, keyed

    def __len__(self):
        return 24

    def __getitem__(self, index):
        clip = np.linspace(-0.5, 0.5, 256, dtype=np.float32)
        return float(self.transform(clip, 44100, key=index if self.keyed else None).sum())
