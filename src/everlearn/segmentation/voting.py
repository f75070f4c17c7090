"""From a memory and an image's patches to a score for each class in each patch."""

from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.data.splits import spaced
from everlearn.ops.knn import Bank, Found
from everlearn.segmentation.memory import Memory

MOST_HELD_OUT, MOST_TO_CHOOSE_WITH = 2**14, 200_000
WHITENING_SAMPLE = 2**15


@dataclass(frozen=True)
class Rule:
    k: int = 30
    temperature: float = 0.02
    balance: float = 0.0
    """A class's score is divided by its share of the memory to this power."""


PAPER, PAPER_WITH_FEW = Rule(), Rule(90, 0.1)
CANDIDATES = [
    Rule(k, temperature, balance)
    for (k, temperature), balance in product(
        [(30, 0.05), (30, 0.1), (90, 0.1)], [0, 0.15, 0.3, 0.45]
    )
]


class Voter:
    def __init__(self, memory: Memory, whiten: bool) -> None:
        self.values, self.shares = memory.values, memory.values.mean(0).clamp(min=1e-6)
        self.whitening = _half_whitening(memory.keys) if whiten else None
        self.bank = Bank(self._whitened(memory.keys))

    def _whitened(self, keys: Tensor) -> Tensor:
        if self.whitening is None:
            return keys
        mean, axes = self.whitening
        return torch.addmm(-mean @ axes, keys, axes)

    def nearest(self, keys: Tensor, k: int) -> Found:
        return self.bank.nearest(self._whitened(keys), k)

    def scores(self, found: Found, rule: Rule) -> Tensor:
        """patches×classes."""
        cosines, rows = (part[:, : rule.k].contiguous() for part in found)
        weights = (cosines / rule.temperature).softmax(1)
        votes = F.embedding_bag(rows, self.values, per_sample_weights=weights, mode="sum")
        return votes / self.shares**rule.balance


def _half_whitening(keys: Tensor) -> tuple[Tensor, Tensor]:
    sample = keys[:: max(1, len(keys) // WHITENING_SAMPLE)]
    centred = sample - (mean := sample.mean(0))
    scatter = (centred.T @ centred).cpu()  # MPS may have no eigh
    variances, axes = (part.to(keys.device) for part in torch.linalg.eigh(scatter))
    return mean, axes * (variances.clamp(min=0) + 0.01 * variances.mean() + 1e-12) ** -0.25


def choose_rule(memory: Memory) -> Rule:
    """The one that best segments every fourth run of examples from the others."""
    count = int(memory.examples.max()) + 1
    # Runs of examples, since neighbours by name are often frames of one scene.
    is_held = (memory.examples * min(count, 8) // count) % 4 == 1
    if not is_held.any() or is_held.all():
        return CANDIDATES[0]
    is_kept = torch.arange(len(is_held)) % -(-len(is_held) // MOST_TO_CHOOSE_WITH) == 0
    voter, held = Voter(memory.where(~is_held & is_kept), whiten=True), memory.where(is_held)
    asked = spaced(len(held.keys), MOST_HELD_OUT)
    found = voter.nearest(held.keys[asked], max(rule.k for rule in CANDIDATES))
    truth = held.values[asked]

    def mean_iou(rule: Rule) -> float:
        predicted = F.one_hot(voter.scores(found, rule).argmax(1), truth.shape[1])
        both = (predicted * truth).sum(0)
        return float((both / (predicted.sum(0) + truth.sum(0) - both))[truth.any(0)].mean())

    return max(CANDIDATES, key=mean_iou)
