"""A hook's answers to fixed inputs, which show when its behaviour has changed.

Its file's checksum cannot: a hook may import other modules, and read weights.
"""

import numpy as np

from devsim.baselines.examples import Fitted
from devsim.baselines.learning import predict
from devsim.baselines.models import BUILT_IN, FrontEnd

# Groups of numbers, each on a scale of its own. A built-in model's probe is empty.
Probe = list[list[float]]

_TOLERANCE, _LEAST_CHANGE = 0.01, 1e-4  # other hardware rounds differently
_PARTS = 32


def feature_probe(front_end: FrontEnd, seconds: float) -> Probe:
    """Return the shape of a sweep's features, and their mean and spread by time and by value."""
    if front_end.name in BUILT_IN:
        return []
    steps = np.arange(max(round(seconds * front_end.rate), 1))
    sweep = 0.1 * np.sin(np.pi / 2 * steps**2 / len(steps))
    features = front_end(sweep.astype(np.float32)).astype(np.float64)
    probe = [[float(size)] for size in features.shape]
    for values in (features.ravel(), features.T.ravel()):
        parts = np.array_split(values, min(_PARTS, len(values)))
        probe.append([float(x) for part in parts for x in (part.mean(), part.std())])
    return probe


def network_probe(model: str, fitted: Fitted, classes: int) -> Probe:
    """Return a trained network's centred logits for one block of fixed features."""
    if model in BUILT_IN:
        return []
    mean, deviation = fitted.weights["mean"], fitted.weights["deviation"]
    pattern = np.sin(np.arange(fitted.block_frames * len(mean)) ** 1.5).reshape(-1, len(mean))
    (probabilities,) = predict(model, fitted, classes, [(mean + deviation * pattern).astype("f4")])
    logits = np.log(np.fmax(probabilities, np.finfo(np.float64).tiny))
    return [(logits - logits.mean()).tolist()]


def probes_agree(now: Probe, then: Probe) -> bool:
    """Whether each group of numbers is as it was, to 1% of its largest."""
    return list(map(len, now)) == list(map(len, then)) and all(
        np.allclose(new, old, rtol=0, atol=_TOLERANCE * max(map(abs, old)) + _LEAST_CHANGE)
        for new, old in zip(now, then, strict=True)
    )
