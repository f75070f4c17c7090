"""Fit better vectors for a frozen encoder, in one go, and store them."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from everlearn import storage
from everlearn.boosting.adapt import ViewedFeatures, default_blocks
from everlearn.boosting.closed_form import SHAPES
from everlearn.boosting.selection import PAPER_VOTE, Candidate, Design, Selection
from everlearn.boosting.statistics import measure
from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, Reader, Skipped, check_something_read, warn_of_skipped
from everlearn.data.opening import Data, open_data
from everlearn.data.splits import class_names, class_numbers, stratified
from everlearn.encoders.encoder import Encoder
from everlearn.encoders.folders import BOOSTED_FORMAT, save_encoder, with_blocks
from everlearn.errors import EverlearnError
from everlearn.gradients.features import gradients_for
from everlearn.gradients.objectives import OBJECTIVES
from everlearn.hardware import seeded
from everlearn.models.architecture import MEAN, OWN
from everlearn.ops.pca import principal_axes
from everlearn.ops.projection import Projection, unit
from everlearn.progress import log
from everlearn.registry import unknown_name
from everlearn.settings import Section, Seed

PAPER_WIDTH = 512
VIEWS_WITH_LABELS = 500
TRIAL_NEGATIVES = 8
LEAST_LABELLED, LEAST_ITEMS = 20, 16


class Options(Section):
    features: str = "auto"
    sample: Annotated[int, Field(ge=2, le=50_000)] = 5000
    trial_passes: Annotated[int, Field(ge=0)] = 1500
    seed: Seed = 0


@dataclass(frozen=True)
class BoostResult:
    encoder: Path
    recipe: str
    blocks: list[str]
    width: int
    passes: int
    """Forward passes for each item."""
    count: int
    skipped: list[Skipped]
    candidates: list[Candidate]

    def __fspath__(self) -> str:
        return str(self.encoder)


def boost(
    model: Encoder, data: Data, folder: Path, columns: Columns, options: Options, overwrite: bool
) -> BoostResult:
    storage.check_output(folder, overwrite, BOOSTED_FORMAT)
    if model.gradients:
        raise EverlearnError("That encoder is already boosted. Give the model it was made from.")
    names = _named_blocks(options.features, model.modality)
    dataset = open_data(data, model.modality, columns)
    booster = Booster(model.unprojected.fitted_to(dataset), dataset, options)
    encoder, recipe = booster.as_in_the_paper(names) if names else booster.automatic()
    warn_of_skipped(booster.skipped)
    if not model.network.is_storable:
        _check_independence(encoder, dataset)
    with storage.replacing(folder, overwrite, BOOSTED_FORMAT) as draft:
        save_encoder(encoder, draft, with_backbone=False)
    return BoostResult(
        encoder=folder,
        recipe=recipe,
        blocks=list(encoder.blocks),
        width=encoder.width,
        passes=1 + (encoder.gradients.view_count if encoder.gradients else 0),
        count=booster.count,
        skipped=booster.skipped,
        candidates=booster.candidates,
    )


class Booster:
    """Fits an encoder on a sample of a dataset, and keeps an account of how."""

    def __init__(self, plain: Encoder, dataset: Dataset, options: Options) -> None:
        self.plain, self.dataset, self.options = plain, dataset, options
        self.count, self.skipped, self.candidates = 0, list[Skipped](), list[Candidate]()

    def as_in_the_paper(self, names: list[str]) -> tuple[Encoder, str]:
        """FUNGI's recipe: the blocks side by side, then PCA if that would reduce them."""
        encoder = self.with_blocks(names)
        embedded = encoder.embed_all(self.dataset.sample(self.options.sample, self.options.seed))
        self.count, self.skipped = len(embedded.rows), embedded.skipped
        projection = paper_pca(embedded.vectors, self.plain.width)
        recipe = f"{'+'.join(names)}, PCA, {PAPER_VOTE}"
        return replace(encoder, projection=projection, vote=PAPER_VOTE), recipe

    def automatic(self) -> tuple[Encoder, str]:
        """The closed form, on blocks that the labels choose if there are any."""
        label_free = Design(tuple(default_blocks(self.plain)), uses_labels=False)
        design: Design | None = label_free
        if not _has_labels_to_choose_by(self.dataset):
            sample = self.dataset.sample(self.options.sample, self.options.seed)
            search = self.search(label_free.blocks, sample, views=None)
        else:
            sample, views = self._labelled_first(), self._view_counts()
            poolings = self.poolings()
            names = (*poolings, *(name for name in views if not views[name]))
            search = self.search(names, sample, VIEWS_WITH_LABELS)
            log.info(f"Comparing candidates on {(search.labels >= 0).sum():,} labelled items.")

            def trial(blocks: tuple[str, ...], rows: list[int]) -> Selection:
                few = sample.select(search.part.rows[rows].tolist())
                return self.search(blocks, few, len(few), max(TRIAL_NEGATIVES, len(few) // 4))

            costly = {name: count for name, count in views.items() if count}
            usual = replace(label_free, uses_labels=True)
            design = search.choose(usual, poolings, costly, trial, self.options.trial_passes)
            self.candidates = list(search.account.values())
        self.count, self.skipped = len(search.labels), search.part.skipped
        if design is None:
            return replace(self.with_blocks([OWN]), vote=PAPER_VOTE), f"{OWN}, {PAPER_VOTE}"
        if not set(design.blocks) <= set(search.widths):
            search = self.search(design.blocks, sample, VIEWS_WITH_LABELS)
        encoder = self.with_blocks(list(design.blocks))
        projection = fit_design(design, search)
        return replace(encoder, projection=projection, vote=design.vote), str(design)

    def search(
        self,
        blocks: tuple[str, ...],
        sample: Dataset,
        views: int | None,
        negatives: int | None = None,
    ) -> Selection:
        encoder = self.with_blocks(list(blocks), negatives)
        part = ViewedFeatures.of(encoder, sample, self.options.seed, views)
        check_something_read(sample, part.skipped)
        if len(part.rows) < LEAST_ITEMS:
            raise EverlearnError(f"--features auto needs at least {LEAST_ITEMS} items. Add more.")
        labels = class_numbers(sample.labels, class_names(sample.labels))[part.rows]
        widths = dict(zip(blocks, encoder.widths, strict=True))
        return Selection(part, widths, labels, SHAPES[encoder.modality])

    def with_blocks(self, names: list[str], negatives: int | None = None) -> Encoder:
        encoder = with_blocks(self.plain, names, self.options.seed)
        if encoder.gradients:
            encoder.gradients.remember_negatives(self.dataset, negatives)
        return encoder

    def poolings(self) -> list[str]:
        """The poolings to try. For text, means of unit tokens take the place of plain means."""
        is_text = self.plain.modality == "text"
        poolings = self.plain.network.profile.poolings
        return [name for name in poolings if not (is_text and name.startswith(f"{MEAN}@"))]

    def _view_counts(self) -> dict[str, int]:
        """The views that each gradient needs, for those that suit this encoder."""
        names = gradients_for(self.plain.modality) if self.plain.network.eager.layer else []
        with seeded(0):
            return {name: OBJECTIVES[name](self.plain).view_count for name in names}

    def _labelled_first(self) -> Dataset:
        """A stratified sample of the labelled items, filled up with unlabelled ones."""
        labels, count, seed = self.dataset.labels, self.options.sample, self.options.seed
        labelled = np.flatnonzero([label is not None for label in labels])
        rows = labelled[stratified([labels[row] for row in labelled.tolist()], count, seed)]
        others = np.random.default_rng(seed).permutation(np.setdiff1d(range(len(labels)), labelled))
        return self.dataset.select([*rows.tolist(), *others[: count - len(rows)].tolist()])


def paper_pca(vectors: np.ndarray, embedding_width: int) -> Projection | None:
    """Centred PCA with no whitening, skipped unless it would reduce something."""
    if (count := min(PAPER_WIDTH, embedding_width)) >= min(vectors.shape):
        return None
    axes = principal_axes(torch.from_numpy(vectors), count)
    return Projection(axes.mean.numpy(), axes.directions.numpy(), normalise=False)


def fit_design(design: Design, search: Selection) -> Projection:
    """Fit a design's projection on whole blocks, where the search had only their leading axes."""
    part, widths = search.part, [search.widths[name] for name in design.blocks]
    features, views = (
        dict(zip(search.widths, side.split([*search.widths.values()], 1), strict=True))
        for side in (part.features, part.views)
    )
    chosen = [torch.cat([side[name] for name in design.blocks], 1) for side in (features, views)]
    labels = search.labels if design.uses_labels else None
    trust = search.shape.trust(design.blocks)
    statistics = measure(chosen[0], chosen[1], part.viewed, widths, labels, trust)
    return design.solve(statistics.as_task(widths), widths, search.shape)


def _named_blocks(features: str, modality: str) -> list[str] | None:
    """The blocks that --features names, or None for `auto`."""
    names = [name.strip() for name in features.lower().split("+")]
    if names == ["auto"]:
        return None
    if names == ["paper"]:
        names = [name for name in ("kl", "dino", "simclr") if name in gradients_for(modality)]
    for name in names:
        if name != "plain" and name not in OBJECTIVES:
            raise unknown_name("--features", name, ["auto", "plain", "paper", *OBJECTIVES])
    return [OWN, *dict.fromkeys(name for name in names if name != "plain")]


def _has_labels_to_choose_by(dataset: Dataset) -> bool:
    """Whether enough items share their labels. A column of ids or of free text is no use."""
    sizes = [size for size in Counter(filter(None, dataset.labels)).values() if size > 1]
    labelled = sum(label is not None for label in dataset.labels)
    if len(sizes) > 1 and sum(sizes) >= max(LEAST_LABELLED, labelled / 2):
        return True
    log.info("There are too few labels to choose by, so the label-free recipe is used.")
    return False


def _check_independence(encoder: Encoder, dataset: Dataset) -> None:
    """Make sure that the samples of a user's module do not interact."""
    items = [item for _, item in Reader(dataset.sample(3), encoder.prepare, may_be_empty=True)]
    together, alone = (unit(encoder.features(some)[0]) for some in (items, items[:1]))
    if together @ alone < 0.99:
        raise EverlearnError(
            "This module's vectors depend on the rest of the batch. Name a --layer whose input has "
            "the batch on its first axis, and remove any batch statistics."
        )
