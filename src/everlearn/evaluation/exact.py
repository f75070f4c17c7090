"""Exact nearest neighbours.

For many queries on a CPU, a bfloat16 product picks a shortlist that float32 then ranks. A bound on
the rounding error shows that nothing was missed; where it cannot, the query runs in float32.
"""

from collections.abc import Iterable
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.hardware import choose_dtype

ROWS_PER_BANK = 2**17
SCORES_AT_ONCE = 2**23
GROUP = 32
LEAST_QUERIES, LEAST_ROWS_PER_CANDIDATE = 128, 4 * GROUP
ROUNDING = 2.0**-8  # the most that bfloat16 changes a number, as a share of it

Found = tuple[Tensor, Tensor]
"""For each query, the scores and rows of its nearest, best first."""


def nearest(bank: Tensor, queries: Tensor, k: int, metric: str = "cosine") -> Found:
    """A score is the cosine, or minus half the squared Euclidean distance."""
    return nearest_among((Bank(part, metric) for part in bank.split(ROWS_PER_BANK)), queries, k)


def nearest_among(banks: Iterable["Bank"], queries: Tensor, k: int) -> Found:
    """As if the banks were one. Only one at a time need be in memory."""
    scores, start = queries.new_empty(len(queries), 0), 0
    rows = scores.long()
    for bank in banks:
        best, where = bank.nearest(queries, k)
        scores, rows = torch.cat([scores, best], 1), torch.cat([rows, where + start], 1)
        scores, kept = scores.topk(min(k, scores.shape[1]))
        rows, start = rows.gather(1, kept), start + len(bank.vectors)
    return scores, rows


class Bank:
    """Vectors made ready to be searched."""

    def __init__(self, vectors: Tensor, metric: str = "cosine") -> None:
        self.is_cosine = metric == "cosine"
        vectors = F.normalize(vectors) if self.is_cosine else vectors
        # Centring changes no ranking, and makes products, and so their errors, small.
        self.centre = vectors.mean(0)
        self.vectors = vectors.sub_(self.centre) if self.is_cosine else vectors - self.centre
        lengths = self.vectors.norm(dim=1)
        self.bias = self.vectors @ self.centre if self.is_cosine else -lengths.square() / 2
        self.longest = lengths.max()

    def nearest(self, queries: Tensor, k: int) -> Found:
        count, device = len(self.vectors), queries.device
        k, shortlist = min(k, count), 2 * k + GROUP
        if self.is_cosine:
            queries = F.normalize(queries)
        centred = queries - self.centre
        offsets = queries @ self.centre if self.is_cosine else -centred.square().sum(1) / 2
        is_large = len(queries) >= LEAST_QUERIES and count >= LEAST_ROWS_PER_CANDIDATE * shortlist
        if is_large and device.type == "cpu" and choose_dtype(device) == torch.bfloat16:
            parts = [self._shortlisted(part, k, shortlist) for part in centred.split(LEAST_QUERIES)]
            scores, rows, is_sure = map(torch.cat, zip(*parts, strict=True))
            if not is_sure.all():
                scores[~is_sure], rows[~is_sure] = self._direct(centred[~is_sure], k)
        else:
            scores, rows = self._direct(centred, k)
        return scores + offsets[:, None], rows

    def _direct(self, centred: Tensor, k: int) -> Found:
        parts = centred.split(max(1, SCORES_AT_ONCE // len(self.vectors)))
        found = [torch.addmm(self.bias, part, self.vectors.T).topk(k) for part in parts]
        return torch.cat([f.values for f in found]), torch.cat([f.indices for f in found])

    @cached_property
    def _rounded(self) -> tuple[Tensor, Tensor, Tensor]:
        """The vectors and biases in bfloat16, padded to whole groups; the largest change to one."""
        rounded, padding = self.vectors.bfloat16(), -len(self.vectors) % GROUP
        changes = [
            (exact - near).norm(dim=1).max()
            for exact, near in zip(self.vectors.split(4096), rounded.split(4096), strict=True)
        ]
        bias = F.pad((self.bias - self.bias.mean()).bfloat16(), (0, padding), value=-torch.inf)
        return F.pad(rounded, (0, 0, 0, padding)), bias[:, None], torch.stack(changes).max()

    def _shortlisted(self, centred: Tensor, k: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
        vectors, bias, largest_change = self._rounded
        rounded, queries = centred.bfloat16(), torch.arange(len(centred))[:, None]
        rough = torch.addmm(bias, vectors, rounded.T).view(-1, GROUP, len(centred))
        # The best scores lie in the groups with the best maxima, and a maximum is cheap.
        groups = rough.amax(1).T.float().topk(count, sorted=False).indices
        best, places = rough[groups, :, queries].flatten(1).float().topk(count, sorted=False)
        rows = groups.gather(1, places // GROUP) * GROUP + places % GROUP
        candidates = self.vectors.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        scores, kept = ((centred[:, None] @ candidates.mT)[:, 0] + self.bias[rows]).topk(k)

        floor, mean_bias = best.amin(1), self.bias.mean()
        error = (centred - rounded).norm(dim=1) * self.longest
        error += rounded.float().norm(dim=1) * largest_change
        error += ROUNDING * (floor.abs() + (self.bias - mean_bias).abs().max())
        return scores, rows.gather(1, kept), scores[:, -1] - mean_bias >= floor + error
