"""The vote of nearest neighbours."""

import torch
from torch import Tensor

from everlearn.ops.knn import nearest
from everlearn.settings import Vote


def count_votes(scores: Tensor, labels: Tensor, classes: int, vote: Vote) -> Tensor:
    """The winning class among each row's first k neighbours. Ties go to the lowest number."""
    scores, labels = scores[:, : vote.k], labels[:, : vote.k]
    temperature = vote.temperature
    weights = (scores / temperature).softmax(1) if temperature else torch.ones_like(scores)
    return scores.new_zeros(len(scores), classes).scatter_add_(1, labels, weights).argmax(1)


def knn_predict(train: Tensor, labels: Tensor, test: Tensor, vote: Vote) -> Tensor:
    scores, rows = nearest(train, test, vote.k, vote.metric)
    return count_votes(scores, labels[rows], int(labels.max()) + 1, vote)
