"""Choose blocks, whitening and vote by leave-one-out kNN on labelled vectors."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from everlearn.boosting.whitening import paper_pca, whitening, whitening_axes
from everlearn.data.dataset import Modality
from everlearn.data.splits import first_of_each_class
from everlearn.evaluation.probes import percent
from everlearn.models.architecture import MEAN, OWN
from everlearn.ops.projection import Projection
from everlearn.ops.vote import count_votes, nearest_others
from everlearn.settings import Vote

PAPER_VOTE = Vote(k=20, metric="euclidean")
STRENGTHS = (0.5, 0.0, 0.75, 1.0)  # on a tie, the earlier wins
VOTES = [Vote(k=k, temperature=t) for k in (20, 10, 5) for t in (0.15, 0.07, 0.03, None)]
MOST_BLOCKS = 4
LEAST_TRIAL_ITEMS = 24
TRIAL_ITEMS_PER_CLASS = 8
# The standard errors that a gain must exceed: for a free block, a gradient, a gradient of views,
# and the whole search.
MARGINS = {"pooling": 0.5, "gradient": 2.0, "views": 3.0, "tuning": 1.5}


@dataclass(frozen=True)
class Recipe:
    blocks: tuple[str, ...]
    whitening: float | None = None
    """None for the paper's PCA."""
    vote: Vote = PAPER_VOTE

    def __str__(self) -> str:
        how = "PCA" if self.whitening is None else f"whitening {self.whitening:g}"
        return f"{'+'.join(self.blocks)}, {how}, {self.vote}"

    def joined(self, blocks: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([blocks[name] for name in self.blocks], dim=1)

    def fit(self, blocks: Mapping[str, Tensor]) -> Projection | None:
        if self.whitening is None:
            return paper_pca(self.joined(blocks), blocks[OWN].shape[1])
        return whitening(whitening_axes(self.joined(blocks)), self.whitening)


PLAIN = Recipe((OWN,))


def label_free_recipe(modality: Modality, poolings: Sequence[str]) -> Recipe:
    """The mean of tokens adds much to a text's first token, and takes from an image's."""
    blocks = (OWN, MEAN) if MEAN in poolings and modality != "image" else (OWN,)
    return Recipe(blocks, 0.5, Vote(k=20, temperature=0.15))


@dataclass(frozen=True)
class Candidate:
    """One line of the account that `boost` gives. Gain and noise are in points of accuracy."""

    name: str
    items: int
    accuracy: float | None
    gain: float | None
    noise: float | None
    passes: int
    """Forward passes an item costs with it."""
    kept: bool = False


@dataclass(frozen=True)
class Scored:
    recipe: Recipe
    correct: np.ndarray

    @property
    def accuracy(self) -> float:
        return percent(self.correct)


Trial = Callable[[str, list[int]], Tensor]
"""Computes a many-view gradient for some rows."""


@dataclass
class Search:
    blocks: dict[str, Tensor]
    """Everything that one pass gives."""
    labels: np.ndarray
    poolings: Sequence[str]
    account: dict[str, Candidate] = field(default_factory=dict)

    def choose(
        self, label_free: Recipe, costly: Mapping[str, int], trial: Trial, trial_passes: int
    ) -> Recipe:
        """`costly` holds the views of each gradient that needs passes of its own."""
        plain, fixed = self._score(PLAIN), self._score(label_free)
        self._note("plain", plain, plain)
        self._note("label-free recipe", fixed, plain)
        grown = self._grow(plain)
        # The best of many is flattered by luck, so it must clearly beat what was never tuned.
        best = grown if _beats(grown, fixed, MARGINS["tuning"]) else fixed
        best = best if best.accuracy > plain.accuracy else plain
        recipe = best.recipe
        for name, views in costly.items():
            if self._repays(best.recipe, name, views, trial, trial_passes):
                recipe = replace(recipe, blocks=(*recipe.blocks, name))

        kept = {"plain"} if best is plain else {"label-free recipe"}
        if best is grown:
            kept = {
                f"{best.recipe.blocks[0]}, whitened",
                *(f"+ {n}" for n in best.recipe.blocks[1:]),
            }
        for line in kept | {f"+ {name}" for name in recipe.blocks if name in costly}:
            self.account[line] = replace(self.account[line], kept=True)
        return recipe

    def _grow(self, plain: Scored) -> Scored:
        """Start from the best pooling, and add the best block while its gain exceeds its noise."""
        singles = {name: self._tune((name,)) for name in self.poolings}
        for name, single in singles.items():
            self._note(f"{name}, whitened", single, plain)
        best = max(singles.values(), key=lambda scored: scored.accuracy)
        open_blocks = [name for name in self.blocks if name not in best.recipe.blocks]
        while open_blocks and len(best.recipe.blocks) < MOST_BLOCKS:
            worthwhile = {}
            for name in open_blocks:
                larger = self._tune((*best.recipe.blocks, name))
                self._note(f"+ {name}", larger, best)
                if _beats(
                    larger, best, MARGINS["pooling" if name in self.poolings else "gradient"]
                ):
                    worthwhile[name] = larger
            best = max(worthwhile.values(), key=lambda scored: scored.accuracy, default=best)
            open_blocks = [name for name in worthwhile if name not in best.recipe.blocks]
        return best

    def _repays(self, base: Recipe, name: str, views: int, trial: Trial, passes: int) -> bool:
        """Try a costly gradient on as many items as `passes` affords, from a few classes."""
        rows = _few_classes(self.labels, passes // views)
        if len(rows) < LEAST_TRIAL_ITEMS:
            self.account[f"+ {name}"] = Candidate(f"+ {name}", 0, None, None, None, 1 + views)
            return False
        blocks = {block: vectors[rows] for block, vectors in self.blocks.items()}
        small = Search(blocks | {name: trial(name, rows)}, self.labels[rows], self.poolings)
        before, after = small._tune(base.blocks), small._tune((*base.blocks, name))
        self._note(f"+ {name}", after, before, 1 + views)
        return _beats(after, before, MARGINS["views"])

    def _tune(self, names: tuple[str, ...]) -> Scored:
        vectors = Recipe(names).joined(self.blocks)
        axes = whitening_axes(vectors, exact=False)
        options = [
            Scored(Recipe(names, strength, vote), correct)
            for strength in STRENGTHS
            for vote, correct in self._left_out(
                torch.from_numpy(whitening(axes, strength)(vectors.numpy())), VOTES
            ).items()
        ]
        return max(options, key=lambda scored: scored.accuracy)

    def _score(self, recipe: Recipe) -> Scored:
        vectors, projection = recipe.joined(self.blocks), recipe.fit(self.blocks)
        vectors = vectors if projection is None else torch.from_numpy(projection(vectors.numpy()))
        return Scored(recipe, self._left_out(vectors, [recipe.vote])[recipe.vote])

    def _left_out(self, vectors: Tensor, votes: Sequence[Vote]) -> dict[Vote, np.ndarray]:
        """For each vote, which items the other items classify correctly."""
        scores, rows = nearest_others(vectors, max(vote.k for vote in votes), votes[0].metric)
        labels = torch.as_tensor(self.labels, device=vectors.device)
        classes = int(self.labels.max()) + 1
        return {
            v: (count_votes(scores, labels[rows], classes, v) == labels).cpu().numpy()
            for v in votes
        }

    def _note(self, name: str, scored: Scored, base: Scored, passes: int = 1) -> None:
        gain, noise = _gain(scored, base)
        self.account[name] = Candidate(
            name, len(base.correct), scored.accuracy, gain, noise, passes
        )


def _gain(scored: Scored, base: Scored) -> tuple[float, float]:
    """The difference in accuracy, and its standard error from the items on which the two differ."""
    differing = np.count_nonzero(scored.correct != base.correct)
    return scored.accuracy - base.accuracy, 100 * math.sqrt(differing) / len(base.correct)


def _beats(scored: Scored, base: Scored, standard_errors: float) -> bool:
    gain, noise = _gain(scored, base)
    return gain > standard_errors * noise


def _few_classes(labels: np.ndarray, count: int) -> list[int]:
    """At most `count` rows, with enough of each class that neighbours can be right."""
    each = max(TRIAL_ITEMS_PER_CLASS, math.ceil(count / len(np.unique(labels))))
    rows = np.array(first_of_each_class(labels, each))
    return sorted(rows[np.argsort(labels[rows], kind="stable")][:count].tolist())
