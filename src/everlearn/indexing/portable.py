"""An index's classifier as torch modules that ONNX can hold. ops/recognition.py is the original."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.modalities.image import Preprocessing
from everlearn.ops import classifier, graph, recognition
from everlearn.ops.recognition import Recogniser

INVERSE_ROUNDS = 18
"""Enough for a condition number of NEIGHBOURS / RIDGE."""


class Resizer(nn.Module):
    """From N×H×W×3 bytes to a network's input, as Pillow resizes and everlearn crops."""

    def __init__(self, settings: Preprocessing) -> None:
        super().__init__()
        self.settings = settings

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.permute(0, 3, 1, 2).float()
        down, across = (torch.arange(side).double() + 0.5 for side in images.shape[1:3])
        shorter = torch.minimum(down[-1], across[-1]) + 0.5
        pixels = (pixels @ self._weights(across, shorter).T).round().clamp(0, 255)
        return (self._weights(down, shorter) @ pixels).round().clamp(0, 255) / 255

    def _weights(self, sources: Tensor, shorter: Tensor) -> Tensor:
        """Output pixels × input pixels along one side, whose centres are `sources`."""
        settings, side = self.settings, sources[-1] + 0.5
        resized = (settings.resize * side / (side if settings.squash else shorter)).floor()
        margin = (resized - settings.size) / 2
        start, scale = margin.floor() if settings.round_down else margin.round(), side / resized
        offsets = sources - (start + torch.arange(settings.size)[:, None] + 0.5) * scale
        if settings.interpolation == "nearest":
            return ((offsets > -0.5) & (offsets <= 0.5)).float()
        x = (offsets.abs() / scale.clamp(min=1)).float()
        if settings.interpolation == "bilinear":
            weights = (1 - x).clamp(min=0)
        elif settings.interpolation == "bicubic":
            outer = -0.5 * (((x - 5) * x + 8) * x - 4) * (x < 2)
            weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, outer)
        else:
            turn = torch.pi * x.clamp(min=1e-6)
            weights = turn.sin() * (turn / 3).sin() / turn.square() * (x < 3)
        return weights / weights.sum(1, keepdim=True)


class Bank(nn.Module):
    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        self.centre = vectors.mean(0)  # centring makes products, and so their errors, small
        self.vectors = vectors - self.centre
        self.halves = self.vectors.square().sum(1) / 2

    def forward(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Half the squared distances to the nearest, and their places."""
        queries = queries - self.centre
        gaps = self.halves - queries @ self.vectors.T + queries.square().sum(1, keepdim=True) / 2
        gaps, places = gaps.topk(min(k, len(self.vectors)), largest=False)
        return gaps.clamp(min=0), places


class Head(nn.Module):
    """From vectors to their class number, confidence, novelty and whether they are unknown."""

    def __init__(self, fitted: Recogniser, false_alarms: float) -> None:
        super().__init__()
        own, smoother = fitted.classifier, fitted.smoother
        self.is_cosine, self.spread = fitted.metric == "cosine", fitted.spread
        self.scale, self.threshold = fitted.novelty_scale, fitted.threshold(false_alarms)
        self.weights = torch.tensor(fitted.weights).float()
        self.labelled = Bank(torch.tensor(own.vectors[own.rows]))
        self.labels = torch.tensor(own.labels[own.rows])
        self.rarities = torch.tensor(own.sizes**-classifier.RARITY).float()
        is_same = smoother is None and len(fitted.known) == len(own.rows)
        self.known = self.labelled if is_same else Bank(torch.tensor(fitted.vectors[fitted.known]))
        self.joined = smoother and Bank(torch.tensor(fitted.vectors[smoother.rows]))
        if smoother:
            self.diffused = torch.tensor(smoother.diffused)
            self.degree = smoother.neighbours.shape[1]

    def forward(self, vectors: Tensor) -> tuple[Tensor, ...]:
        vectors = self._as_stored(vectors)
        gaps = self.known(vectors, recognition.NOVELTY_NEIGHBOURS)[0]
        novelty = (gaps * _by_rank(gaps.shape[1])).sum(1)
        if self.joined:
            around = self.diffused[self.joined(vectors, self.degree)[1]]
            around = (around * _by_rank(self.degree)[:, None]).sum(1)
            vectors = self._as_stored((1 - graph.PULL) * vectors + graph.PULL * around)
        gaps, places = self.labelled(vectors, classifier.NEIGHBOURS)
        scores, remoteness = self._scores(vectors, places), (gaps[:, 0] / self.spread).clamp(max=2)
        if len(self.rarities) == 1:
            lead = (1 - remoteness).clamp(min=0).square()
        else:
            best = scores.topk(2).values
            lead = best[:, 0] - best[:, 1]
        logit = self.weights[0] + self.weights[1] * lead + self.weights[2] * remoteness
        usual, limit = self.scale
        excess = (novelty - limit) / max(limit - usual, 1e-6)
        ceiling = torch.where(excess > 0, recognition.UNKNOWN_CONFIDENCE / (1 + excess**2), 1.0)
        confidence = torch.minimum(logit.sigmoid(), ceiling)
        return scores.argmax(1), confidence, novelty, novelty > self.threshold

    def _as_stored(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors) if self.is_cosine else vectors

    def _scores(self, queries: Tensor, places: Tensor) -> Tensor:
        offsets = self.labelled.vectors[places] - (queries - self.labelled.centre)[:, None]
        to_query, identity = offsets.square().sum(2, keepdim=True), torch.eye(places.shape[1])
        between = to_query + to_query.mT - 2 * offsets @ offsets.mT
        fall = classifier.KERNEL_FALL / between.mean((1, 2), keepdim=True).clamp(min=1e-12)
        kernel = (-fall * between.clamp(min=0)).exp() + classifier.RIDGE * identity
        closeness = (-fall * (to_query - to_query.amin(1, keepdim=True))).exp()
        # ONNX has no solver, so the inverse comes from the Newton–Schulz iteration.
        inverse = identity / kernel.sum(2, keepdim=True).amax(1, keepdim=True)
        for _ in range(INVERSE_ROUNDS):
            inverse = 2 * inverse - inverse @ kernel @ inverse
        members = (self.labels[places][:, :, None] == torch.arange(len(self.rarities))).float()
        scores = ((inverse @ closeness * members).sum(1) * self.rarities).clamp(min=0)
        return scores / scores.sum(1, keepdim=True).clamp(min=1e-12)


def _by_rank(count: int) -> Tensor:
    return torch.tensor(graph.by_rank(count))
