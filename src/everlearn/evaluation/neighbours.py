"""Exact nearest neighbours and their vote."""

import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.settings import Vote

QUERIES_PER_BLOCK = 512
BANK_PER_BLOCK = 16384


def nearest(bank: Tensor, queries: Tensor, k: int, metric: str = "cosine") -> tuple[Tensor, Tensor]:
    """Scores and bank rows of each query's k nearest, best first, in bounded working memory.

    A score is the cosine, or minus half the squared Euclidean distance.
    """
    if metric == "cosine":
        bank, queries = F.normalize(bank), F.normalize(queries)
        bank_bias, query_bias = bank.new_zeros(len(bank)), queries.new_zeros(len(queries))
    else:
        bank_bias, query_bias = (-0.5 * part.square().sum(1) for part in (bank, queries))
    all_scores, all_rows = [], []
    for block in queries.split(QUERIES_PER_BLOCK):
        scores = block.new_empty(len(block), 0)
        rows = scores.long()
        for start in range(0, len(bank), BANK_PER_BLOCK):
            span = slice(start, start + BANK_PER_BLOCK)
            products = torch.addmm(bank_bias[span], block, bank[span].T)
            best = products.topk(min(k, products.shape[1]), sorted=False)
            scores, rows = torch.cat([scores, best[0]], 1), torch.cat([rows, best[1] + start], 1)
            scores, kept = scores.topk(min(k, scores.shape[1]))
            rows = rows.gather(1, kept)
        all_scores.append(scores)
        all_rows.append(rows)
    return torch.cat(all_scores) + query_bias[:, None], torch.cat(all_rows)


def nearest_others(vectors: Tensor, k: int, metric: str = "cosine") -> tuple[Tensor, Tensor]:
    """`nearest` for each of `vectors` among the rest."""
    scores, rows = nearest(vectors, vectors, k + 1, metric)
    # Among duplicates, a row need not come first in its own list, or be in it at all.
    is_own = rows == torch.arange(len(rows), device=rows.device)[:, None]
    others = is_own.byte().argsort(dim=1, stable=True)[:, :-1]
    return scores.gather(1, others), rows.gather(1, others)


def count_votes(scores: Tensor, labels: Tensor, classes: int, vote: Vote) -> Tensor:
    """The winning class among each row's first k neighbours. Ties go to the lowest number."""
    scores, labels = scores[:, : vote.k], labels[:, : vote.k]
    weights = (
        (scores / vote.temperature).softmax(1) if vote.temperature else torch.ones_like(scores)
    )
    return scores.new_zeros(len(scores), classes).scatter_add_(1, labels, weights).argmax(1)


def knn_predict(train: Tensor, labels: Tensor, test: Tensor, vote: Vote) -> Tensor:
    scores, rows = nearest(train, test, vote.k, vote.metric)
    return count_votes(scores, labels[rows], int(labels.max()) + 1, vote)
