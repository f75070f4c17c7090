"""The vote of nearest neighbours."""

import torch
from torch import Tensor

from everlearn.ops.knn import nearest
from everlearn.settings import Vote


def nearest_others(vectors: Tensor, k: int, metric: str = "cosine") -> tuple[Tensor, Tensor]:
    """`nearest` for each of `vectors` among the rest."""
    scores, rows = nearest(vectors, vectors, k + 1, metric)
    # Among duplicates, a row need not come first in its own list, or be in it at all.
    is_own = rows == torch.arange(len(rows), device=rows.device)[:, None]
    others = is_own.byte().argsort(dim=1, stable=True)[:, :-1]
    return scores.gather(1, others), rows.gather(1, others)


def percent_shared(rows: Tensor, others: Tensor) -> float:
    """Of each query's neighbours in `rows`, how many are also among its `others`."""
    return 100 * float((rows[:, :, None] == others[:, None]).any(2).cpu().double().mean())


def count_votes(scores: Tensor, labels: Tensor, classes: int, vote: Vote) -> Tensor:
    """The winning class among each row's first k neighbours. Ties go to the lowest number."""
    return vote_shares(scores, labels, classes, vote).argmax(1)


def vote_shares(scores: Tensor, labels: Tensor, classes: int, vote: Vote) -> Tensor:
    """Each class's share of the vote."""
    scores, labels = scores[:, : vote.k], labels[:, : vote.k]
    weights = (
        (scores / vote.temperature).softmax(1) if vote.temperature else torch.ones_like(scores)
    )
    votes = scores.new_zeros(len(scores), classes).scatter_add_(1, labels, weights)
    return votes / votes.sum(1, keepdim=True)


def knn_predict(train: Tensor, labels: Tensor, test: Tensor, vote: Vote) -> Tensor:
    scores, rows = nearest(train, test, vote.k, vote.metric)
    return count_votes(scores, labels[rows], int(labels.max()) + 1, vote)
