"""Choose an encoder's blocks, projection and vote by cross-validation on labelled items."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from everlearn.boosting.adapt import VOTE, ViewedFeatures
from everlearn.boosting.closed_form import Shape, solve
from everlearn.boosting.statistics import Statistics, measure, with_labels
from everlearn.data.splits import first_of_each_class
from everlearn.evaluation.probes import compare, percent
from everlearn.models.architecture import OWN
from everlearn.ops.knn import nearest
from everlearn.ops.projection import Projection
from everlearn.ops.vote import count_votes
from everlearn.settings import Vote

PAPER_VOTE = Vote(k=20, metric="euclidean")
VOTES = [VOTE, *(Vote(k=k, temperature=t) for k in (20, 10, 5) for t in (0.15, 0.03))]
FOLDS, MANY_ITEMS = 5, 2000
AXES_PER_BLOCK = 256
"""Candidates are compared on each block's leading axes, which makes a solve quick."""
MOST_BLOCKS = 4
LEAST_TRIAL_ITEMS, TRIAL_ITEMS_PER_CLASS = 24, 8
MARGINS = {"pooling": 0.5, "gradient": 2.0, "views": 3.0, "blocks": 1.5, "setting": 1.0}
"""The standard errors that a gain must exceed: for one more pooling, gradient, or gradient of
views; for other blocks than the usual ones; and for another setting."""


@dataclass(frozen=True)
class Design:
    """How an encoder's vectors are made."""

    blocks: tuple[str, ...]
    uses_labels: bool = True
    ridge_scale: float = 1.0
    keeps_own: bool = True
    """Whether the model's own vector goes beside the projection, if it is among the blocks."""
    vote: Vote = VOTE

    def __str__(self) -> str:
        how = "closed form" + " with labels" * self.uses_labels
        return f"{'+'.join(self.blocks)}, {how}, {self.vote}"

    def adding(self, name: str) -> "Design":
        return replace(self, blocks=tuple(sorted((*self.blocks, name), key=lambda n: n != OWN)))

    def solve(self, statistics: Statistics, widths: list[int], shape: Shape) -> Projection:
        own_weight = None if self.keeps_own and self.blocks[0] == OWN else 0
        shape = replace(shape, ridge=shape.ridge * self.ridge_scale)
        return solve(statistics, widths, shape, own_weight=own_weight)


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
    design: Design | None
    """None for the plain model."""
    correct: np.ndarray

    def beats(self, other: "Scored", margin: str) -> bool:
        difference = compare(other.correct, self.correct)
        return difference.gain > MARGINS[margin] * difference.noise


Trial = Callable[[tuple[str, ...], list[int]], "Selection"]
"""Makes a search over some blocks, of some rows only."""


@dataclass
class Selection:
    part: ViewedFeatures
    widths: dict[str, int]
    """Of the blocks that the part's features are made of."""
    labels: np.ndarray
    """Class numbers, or -1."""
    shape: Shape
    account: dict[str, Candidate] = field(default_factory=dict)

    def choose(
        self,
        usual: Design,
        poolings: Sequence[str],
        costly: Mapping[str, int],
        trial: Trial,
        passes: int,
    ) -> Design | None:
        """Pick the best design, or None if nothing beats the plain model.

        `costly` has the number of views of each costly gradient.
        """
        own = self.part.features[:, : self.widths[OWN]]
        plain = Scored(None, self._correct([own] * len(self._folds), [PAPER_VOTE])[PAPER_VOTE])
        self._note("plain", plain, plain)
        self._note("label-free recipe", self.score(replace(usual, uses_labels=False)), plain)
        self._note("the same with labels", best := self.score(usual), plain)
        # The best of many is flattered by luck, so it must clearly beat what was never tuned.
        if is_grown := (grown := self._grow(poolings, plain)).beats(best, "blocks"):
            best = grown
        design = (best := self._tuned(best)).design
        if design is None or percent(best.correct) <= percent(plain.correct):
            self._keep("plain")
            return None
        if is_grown:
            self._keep(
                f"{self._first}, alone", *(f"+ {n}" for n in design.blocks if n != self._first)
            )
        else:
            self._keep("the same with labels" if design.uses_labels else "label-free recipe")
        for name, views in costly.items():
            if self._repays(design, name, views, trial, passes):
                design = design.adding(name)
                self._keep(f"+ {name}")
        return design

    def score(self, design: Design) -> Scored:
        return Scored(design, self._by_vote(design, [design.vote])[design.vote])

    def _grow(self, poolings: Sequence[str], plain: Scored) -> Scored:
        """Start from the best pooling, and add the best block while its gain exceeds its noise."""
        singles = {name: self.score(Design((name,))) for name in poolings}
        for name, single in singles.items():
            self._note(f"{name}, alone", single, plain)
        self._first = max(singles, key=lambda name: percent(singles[name].correct))
        best, left = singles[self._first], [name for name in self.widths if name != self._first]
        while left and best.design and len(best.design.blocks) < MOST_BLOCKS:
            larger = {name: self.score(best.design.adding(name)) for name in left}
            for name, scored in larger.items():
                self._note(f"+ {name}", scored, best)
            left = [
                n for n in left if larger[n].beats(best, "pooling" if n in poolings else "gradient")
            ]
            if left:
                left.sort(key=lambda name: percent(larger[name].correct))
                best = larger[left.pop()]
        return best

    def _tuned(self, best: Scored) -> Scored:
        changes = (
            {"keeps_own": False},
            {"ridge_scale": 5},
            {"ridge_scale": 0.2},
            {"uses_labels": False},
        )
        for change in changes:
            assert best.design is not None
            if (other := self.score(replace(best.design, **change))).beats(best, "setting"):
                best = other
        assert best.design is not None
        by_vote = self._by_vote(best.design, VOTES)
        vote = max(by_vote, key=lambda vote: percent(by_vote[vote]))
        other = Scored(replace(best.design, vote=vote), by_vote[vote])
        return other if other.beats(best, "setting") else best

    def _repays(self, base: Design, name: str, views: int, trial: Trial, passes: int) -> bool:
        """Try a costly gradient on as many items as `passes` affords, from a few classes."""
        rows = _few_classes(self.labels, passes // (2 * views))  # each item has one view
        if len(rows) < LEAST_TRIAL_ITEMS:
            self.account[f"+ {name}"] = Candidate(f"+ {name}", 0, None, None, None, 1 + views)
            return False
        small = trial(base.adding(name).blocks, rows)
        before, after = small.score(base), small.score(base.adding(name))
        self._note(f"+ {name}", after, before, 1 + views)
        return after.beats(before, "views")

    @cached_property
    def _folds(self) -> list[np.ndarray]:
        """Labelled rows, dealt so that each class is spread over the folds."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self.labels >= 0))
        rows = rows[np.argsort(self.labels[rows], kind="stable")]
        count = 3 if len(rows) > MANY_ITEMS else FOLDS
        return [rows[fold::count] for fold in range(count)]

    @cached_property
    def _reduced(self) -> tuple[Tensor, dict[str, Tensor], Statistics, list[Statistics]]:
        """Features on few axes, each block's columns, and statistics: unlabelled and by fold."""
        items, views = (
            x.split([*self.widths.values()], 1) for x in (self.part.features, self.part.views)
        )
        axes = [_leading_axes(torch.cat(both)) for both in zip(items, views, strict=True)]
        features, varied = (
            torch.cat([b @ a for b, a in zip(x, axes, strict=True)], 1) for x in (items, views)
        )
        widths = [block.shape[1] for block in axes]
        trust = self.shape.trust(self.widths)
        unlabelled = measure(features, varied, self.part.viewed, widths, None, trust).as_task(
            widths
        )
        by_fold = []
        for held_out in self._folds:
            known = np.where(np.isin(np.arange(len(features)), held_out), -1, self.labels)
            pairs = with_labels(unlabelled.neighbours / unlabelled.weight, features, known)
            by_fold.append(replace(unlabelled, neighbours=pairs * unlabelled.weight))
        columns = dict(zip(self.widths, torch.arange(sum(widths)).split(widths), strict=True))
        return features, columns, unlabelled, by_fold

    def _by_vote(self, design: Design, votes: list[Vote]) -> dict[Vote, np.ndarray]:
        features, columns, unlabelled, by_fold = self._reduced
        chosen = torch.cat([columns[name] for name in design.blocks])
        blocks = [list(columns).index(n) for n in design.blocks]
        widths = [len(columns[n]) for n in design.blocks]
        vectors = [
            torch.from_numpy(
                design.solve(s.of(chosen, blocks), widths, self.shape)(features[:, chosen].numpy())
            )
            for s in (by_fold if design.uses_labels else [unlabelled])
        ]
        return self._correct(vectors * (len(by_fold) // len(vectors)), votes)

    def _correct(self, vectors: list[Tensor], votes: list[Vote]) -> dict[Vote, np.ndarray]:
        """For each vote, which items the other folds get right. Each fold has its own vectors."""
        labels = torch.from_numpy(self.labels)
        correct = {vote: [np.empty(0, bool)] for vote in votes}
        for own, held_out in zip(vectors, self._folds, strict=True):
            known = np.setdiff1d(np.concatenate(self._folds), held_out)
            scores, rows = nearest(
                own[known], own[held_out], max(v.k for v in votes), votes[0].metric
            )
            for vote in votes:
                found = count_votes(scores, labels[known][rows], int(labels.max()) + 1, vote)
                correct[vote].append((found == labels[held_out]).numpy())
        return {vote: np.concatenate(parts) for vote, parts in correct.items()}

    def _note(self, name: str, scored: Scored, base: Scored, passes: int = 1) -> None:
        moved = compare(base.correct, scored.correct)
        self.account[name] = Candidate(
            name, len(base.correct), moved.after, moved.gain, moved.noise, passes
        )

    def _keep(self, *names: str) -> None:
        self.account |= {name: replace(self.account[name], kept=True) for name in names}


def _leading_axes(vectors: Tensor) -> Tensor:
    """The axes that hold most of a block. Nothing is centred, so cosines stay as they are."""
    if vectors.shape[1] <= AXES_PER_BLOCK:
        return torch.eye(vectors.shape[1])
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return torch.svd_lowrank(vectors, min(AXES_PER_BLOCK, len(vectors)), niter=1)[2]


def _few_classes(labels: np.ndarray, count: int) -> list[int]:
    """At most `count` labelled rows, with enough of each class that neighbours can be right."""
    each = max(TRIAL_ITEMS_PER_CLASS, -(-count // (labels.max() + 1)))
    rows = np.array([row for row in first_of_each_class(labels, each) if labels[row] >= 0])
    return sorted(rows[np.argsort(labels[rows], kind="stable")][:count].tolist())
