"""Exact nearest neighbours.

For many queries on a CPU, a bfloat16 product picks a shortlist that float32 then ranks. A bound on
the rounding error shows that nothing was missed; where it cannot, the query runs in float32.
"""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.hardware import choose_dtype

ROWS_PER_BANK = 2**17
SCORES_AT_ONCE = 2**23
GROUP, SPARE = 32, 20
QUERIES_AT_ONCE, ROWS_IN_CACHE = 256, 4096
LEAST_QUERIES, LEAST_ROWS_PER_CANDIDATE = 128, 4 * GROUP
ROUNDING = 2.0**-8  # the most that bfloat16 changes a number, as a share of it

Found = tuple[Tensor, Tensor]
"""For each query, the scores and rows of its nearest, best first."""


def nearest(bank: Tensor, queries: Tensor, k: int, metric: str = "cosine") -> Found:
    """Find each query's `k` nearest, by the cosine or by minus half the squared distance."""
    scores = queries.new_empty(len(queries), 0)
    rows = scores.long()
    for number, part in enumerate(bank.split(ROWS_PER_BANK)):
        new, places = Bank(part, metric).nearest(queries, k)
        scores = torch.cat([scores, new], 1)
        scores, kept = scores.topk(min(k, scores.shape[1]))
        rows = torch.cat([rows, places + number * ROWS_PER_BANK], 1).gather(1, kept)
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
        k, shortlist = min(k, count), 3 * k // 2 + SPARE
        if self.is_cosine:
            queries = F.normalize(queries)
        centred = queries - self.centre
        offsets = queries @ self.centre if self.is_cosine else -centred.square().sum(1) / 2
        is_large = len(queries) >= LEAST_QUERIES and count >= LEAST_ROWS_PER_CANDIDATE * shortlist
        if is_large and device.type == "cpu" and choose_dtype(device) == torch.bfloat16:
            parts = [
                self._shortlisted(part, k, shortlist) for part in centred.split(QUERIES_AT_ONCE)
            ]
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

    @cached_property
    def _scratch(self) -> Tensor:
        return torch.empty(len(self._rounded[0]) * QUERIES_AT_ONCE, dtype=torch.bfloat16)

    def _rough_scores(self, rounded: Tensor) -> tuple[Tensor, Tensor]:
        """groups×GROUP×queries, and a key that orders the groups by their best positive score."""
        vectors, bias, _ = self._rounded
        scores = self._scratch[: len(vectors) * len(rounded)].view(len(vectors), -1)
        columns, keys = rounded.T.contiguous(), []
        blocks = (whole.split(ROWS_IN_CACHE) for whole in (vectors, bias, scores))
        for block, own_bias, out in zip(*blocks, strict=True):
            torch.addmm(own_bias, block, columns, out=out)
            # Positive floats order as their bits do, and integers compare several times faster.
            keys.append(out.view(torch.int16).unflatten(0, (-1, GROUP)).amax(1))
        return scores.unflatten(0, (-1, GROUP)), torch.cat(keys)

    def _shortlisted(self, centred: Tensor, k: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
        rounded, queries = centred.bfloat16(), torch.arange(len(centred))[:, None]
        rough, keys = self._rough_scores(rounded)
        groups = keys.T.contiguous().topk(count, sorted=False).indices
        best, places = rough[groups, :, queries].flatten(1).float().topk(count, sorted=False)
        rows = groups.gather(1, places // GROUP) * GROUP + places % GROUP
        products = [  # few at a time, so that the gathered vectors stay in the cache
            (F.embedding(own, self.vectors) @ part[:, :, None])[..., 0]
            for own, part in zip(rows.split(GROUP), centred.split(GROUP), strict=True)
        ]
        scores, kept = (torch.cat(products) + self.bias[rows]).topk(k)

        floor, mean_bias = best.amin(1).clamp(min=0), self.bias.mean()
        error = (centred - rounded).norm(dim=1) * self.longest
        error += rounded.float().norm(dim=1) * self._rounded[2]
        error += ROUNDING * (floor + (self.bias - mean_bias).abs().max())
        return scores, rows.gather(1, kept), scores[:, -1] - mean_bias >= floor + error
