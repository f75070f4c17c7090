"""Accuracy under a named protocol."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from everlearn.evaluation.linear import linear_predict
from everlearn.ops import classifier
from everlearn.ops.graph import cosine_neighbours
from everlearn.ops.vote import count_votes, knn_predict
from everlearn.settings import Vote


@dataclass(frozen=True)
class Probe:
    protocol: str
    vote: Vote

    def predict(self, train: Tensor, labels: np.ndarray, test: Tensor) -> np.ndarray:
        if self.protocol == classifier.PROTOCOL:
            known, asked = train.numpy(force=True), test.numpy(force=True)
            return classifier.predict(known, labels, asked, self.vote.metric)
        targets = torch.as_tensor(labels, device=train.device)
        if self.protocol == "knn":
            return knn_predict(train, targets, test, self.vote).cpu().numpy()
        return linear_predict(train, targets, test).cpu().numpy()


def describe(protocol: str, vote: Vote, shots: int | None, fraction: float) -> str:
    names = {
        classifier.PROTOCOL: classifier.describe(vote.metric),
        "knn": f"kNN ({vote})",
        "retrieval": f"retrieval of the same label ({vote.metric})",
        "vectors": f"kNN on the default vectors ({vote})",
        "finetune": "fine-tuning",
        "linear": "offline linear probe",
        "online": "online linear probe",
        "augmented": "augmented offline linear probe",
    }
    if shots:
        return f"{names[protocol]} on {shots} labels a class"
    return names[protocol] + (f" on {100 * fraction:g}% of the labels" if fraction < 1 else "")


def percent(correct: np.ndarray) -> float:
    return 100 * float(np.mean(correct))


def left_out_correct(vectors: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Which items a vote of their `k` nearest others classifies correctly."""
    scores, rows = cosine_neighbours(vectors, k)
    votes = torch.from_numpy(scores), torch.from_numpy(labels[rows])
    return count_votes(*votes, int(labels.max()) + 1, Vote(k=k)).numpy() == labels


@dataclass(frozen=True)
class Comparison:
    """Two accuracies on the same items, and their difference with its standard error."""

    before: float | None
    after: float
    gain: float = 0.0
    noise: float = 0.0


def compare(before: np.ndarray | None, after: np.ndarray) -> Comparison:
    """Compare two sides by the items that each got right. Only differences add noise."""
    if before is None:
        return Comparison(None, percent(after))
    noise = 100 * np.count_nonzero(before != after) ** 0.5 / len(after)
    return Comparison(percent(before), percent(after), percent(after) - percent(before), noise)


def percent_by_group(groups: np.ndarray, correct: np.ndarray) -> list[float]:
    return [percent(correct[groups == group]) for group in np.unique(groups)]
