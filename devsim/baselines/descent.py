"""Training a network as the paper does, with a checkpoint to resume from."""

import itertools
import logging
import math
import time
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from devsim.baselines.blocks import Blocks, block_length
from devsim.baselines.examples import PAPER_EPOCHS, Epoch, Examples, Fitted, Schedule
from devsim.baselines.hooks import blamed_on_hook
from devsim.baselines.inference import System
from devsim.baselines.models import Learner
from devsim.baselines.networks import (
    KerasBatchNorm,
    counted_parameters,
    load_weights,
    repeatable,
    weights_of,
)
from devsim.baselines.precision import Weights, read_weights, write_weights
from devsim.baselines.validation import validation_locations
from devsim.errors import DevsimError
from devsim.hashing import stable_hash
from devsim.progress import progress

_LEARNING_RATE, _ADAM_EPSILON = 1e-3, 1e-7
_CHECKPOINT_SECONDS = 1.0

log = logging.getLogger(__name__)


def fit_network(
    learner: Learner, examples: Examples, schedule: Schedule, checkpoint: Path
) -> Fitted:
    """Train, or go on from the checkpoint, which gives the weights of an unbroken run."""
    with repeatable():
        descent = _Descent(learner, examples, schedule)
        if checkpoint.is_file():
            descent.restore(read_weights(checkpoint))
            log.info("Resuming after epoch %d of %d.", len(descent.history), schedule.epochs)
        saved = time.monotonic()
        epochs = range(len(descent.history) + 1, schedule.epochs + 1)
        with progress("Training", len(epochs), "epochs") as advance:
            for epoch in epochs:
                descent.run_epoch(epoch)
                if time.monotonic() - saved >= _CHECKPOINT_SECONDS or epoch == schedule.epochs:
                    write_weights(checkpoint, descent.state())
                    saved = time.monotonic()
                advance(1)
    parameters = counted_parameters(descent.system)
    return Fitted(descent.kept, parameters, descent.frames, descent.kept_epoch, descent.history)


def kept_epoch(history: list[Epoch], first: int) -> int:
    """Return the earliest best epoch from ``first`` on. Without such a choice, the last."""
    accuracies = [epoch.validation_accuracy for epoch in history[first - 1 :]]
    if not accuracies or math.isnan(accuracies[0]):
        return len(history)
    return first + int(np.argmax(accuracies))


class _Descent:
    """A network in training. Each epoch seeds itself, so no random state needs saving."""

    def __init__(self, learner: Learner, examples: Examples, schedule: Schedule) -> None:
        self._learner, self._examples, self._seed = learner, examples, schedule.seed
        held = validation_locations(examples.clips, schedule.validation)
        is_held = np.array([clip.location in held for clip in examples.clips])
        self._training = np.flatnonzero(~is_held).tolist()
        self._training_labels, self._held_labels = (examples.labels[m] for m in (~is_held, is_held))
        features = examples.features(0, range(len(is_held)))
        if len(widths := {clip.shape[1] for clip in features}) > 1:
            raise DevsimError(
                f"The model {learner.name} gave clips from {min(widths)} to {max(widths)} values "
                "per frame. Swap its axes: features are (bands, frames), and an embedding is "
                "(frames, values)."
            )
        self.frames = block_length(features, learner.block_frames)
        self._held = Blocks(list(itertools.compress(features, is_held)), self.frames)
        torch.manual_seed(stable_hash("network", schedule.seed))
        self.system = System(learner, widths.pop(), self.frames, len(examples.classes))
        if learner.standardised:
            self.system.standardise_on(features)
        with blamed_on_hook(learner.name):
            self._optimiser = torch.optim.Adam(
                self.system.parameters(), _LEARNING_RATE, eps=_ADAM_EPSILON, fused=True
            )
        self._norms = [m for m in self.system.modules() if isinstance(m, KerasBatchNorm)]
        # The paper passes over the first epochs. A shorter run passes over the same share.
        share = min(schedule.epochs / PAPER_EPOCHS, 1)
        self._first_kept = math.ceil(learner.first_kept_epoch * share)
        self._steps = 0
        self.history: list[Epoch] = []
        self.kept: Weights = {}

    @property
    def kept_epoch(self) -> int:
        return kept_epoch(self.history, self._first_kept)

    def run_epoch(self, epoch: int) -> None:
        blocks = Blocks(self._examples.features(epoch, self._training), self.frames)
        seed = stable_hash("epoch", self._seed, epoch)
        torch.manual_seed(seed)
        with blamed_on_hook(self._learner.name):
            loss = self._train(blocks, np.random.default_rng(seed).permutation(len(blocks)))
            self.history.append(Epoch(loss, self._validation_accuracy()))
        if not math.isfinite(loss):
            raise DevsimError(
                f"The loss of {self._learner.name} became {loss} in epoch {epoch}. "
                "Check the scale of its features, and its network for divisions and logs."
            )
        if self.kept_epoch == epoch:
            self.kept = weights_of(self.system)

    def state(self) -> Weights:
        """Return all that a checkpoint holds."""
        groups = {"now": weights_of(self.system), "kept": self.kept}
        for index, moments in self._optimiser.state_dict()["state"].items():
            groups[str(index)] = {name: t.numpy(force=True) for name, t in moments.items()}
        groups["counts"] = {"history": np.array(self.history), "steps": np.array(self._steps)}
        return {f"{group}/{name}": v for group, part in groups.items() for name, v in part.items()}

    def restore(self, state: Weights) -> None:
        groups: dict[str, Weights] = {}
        for key, values in state.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = values
        counts, self.kept = groups.pop("counts"), groups.pop("kept")
        self.history = [Epoch(*row) for row in counts["history"].tolist()]
        self._steps = int(counts["steps"])
        with blamed_on_hook(self._learner.name, "If its network has changed, give another --out."):
            load_weights(self.system, groups.pop("now"))
        parameters, moments = list(self.system.parameters()), {}
        for index, part in zip(map(int, groups), groups.values(), strict=True):
            # Fused Adam needs its moments laid out in memory as their parameter is.
            moments[index] = {"step": torch.tensor(part.pop("step"))} | {
                name: torch.empty_like(parameters[index]).copy_(torch.tensor(values))
                for name, values in part.items()
            }
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})

    def _train(self, blocks: Blocks, order: NDArray[np.int64]) -> float:
        self.system.train()
        processor, size = self.system.mean.device, self._learner.batch_size
        labels = torch.from_numpy(self._training_labels[blocks.owners[order]]).to(processor)
        total = torch.zeros((), device=processor)
        # A last batch of one block joins the batch before it, since batch norm needs two.
        starts = range(0, max(len(order) - 1, 1), size)
        for start, stop in zip(starts, [*starts[1:], len(order)], strict=True):
            self._steps += 1
            for norm in self._norms:
                norm.set_step(self._steps)
            logits = self.system(blocks.batch(order[start:stop]))
            loss = torch.nn.functional.cross_entropy(logits, labels[start:stop])
            self._optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            self._optimiser.step()
            total += loss.detach() * (stop - start)
        return float(total) / len(order)

    def _validation_accuracy(self) -> float:
        """Plain accuracy per block, which is what the paper selects by."""
        if not len(self._held):
            return math.nan
        predicted = self.system.probabilities(self._held).argmax(axis=1)
        return float(np.mean(predicted == self._held_labels[self._held.owners]))
