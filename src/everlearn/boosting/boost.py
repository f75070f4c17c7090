"""boost: better vectors from a frozen encoder."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from everlearn import storage
from everlearn.boosting.selection import Candidate, Recipe, Search, label_free_recipe
from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, Reader, Skipped, warn_of_skipped
from everlearn.data.opening import Data, open_data
from everlearn.data.splits import class_names, class_numbers, stratified
from everlearn.encoders.encoder import Encoder
from everlearn.encoders.folders import BOOSTED_FORMAT, save_encoder, with_blocks
from everlearn.encoders.loading import Model, load
from everlearn.errors import EverlearnError
from everlearn.gradients.features import gradients_for
from everlearn.gradients.objectives import OBJECTIVES
from everlearn.hardware import seeded
from everlearn.models.architecture import OWN
from everlearn.progress import log
from everlearn.registry import unknown_name
from everlearn.settings import Section, Seed
from everlearn.storage import PathLike, as_path

SAMPLE = 5000
TRIAL_PASSES = 1500
TRIAL_NEGATIVES = 8
LEAST_LABELLED = 20
LEAST_TO_WHITEN = 16


class Limits(Section):
    sample: Annotated[int, Field(ge=2, le=50_000)]
    trial_passes: Annotated[int, Field(ge=0)]
    seed: Seed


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
    model: Model,
    data: Data,
    out: PathLike,
    *,
    features: str = "auto",
    layer: str | None = None,
    sample: int = SAMPLE,
    trial_passes: int = TRIAL_PASSES,
    seed: int = 0,
    text_column: str | None = None,
    label_column: str | None = None,
    overwrite: bool = False,
) -> BoostResult:
    """Fit a boosted encoder on at most `sample` items. `auto` chooses by their labels, if any."""
    Limits.parse({"sample": sample, "trial_passes": trial_passes, "seed": seed})
    folder = as_path(out)
    storage.check_output(folder, overwrite, BOOSTED_FORMAT)
    backbone = load(model, layer=layer)
    recipe = named_recipe(features, backbone)
    label_free = label_free_recipe(backbone.modality, list(backbone.network.profile.poolings))
    whole = open_data(data, backbone.modality, Columns(text_column, label_column))
    is_search = recipe is None and _has_labels_to_choose_by(whole)
    chosen = _sampled(whole, sample, seed, by_label=is_search)

    if is_search:
        names = [
            *list(backbone.network.profile.poolings),
            *(n for n, views in view_counts(backbone).items() if not views),
        ]
    else:
        names = list((recipe or label_free).blocks)
    encoder = with_blocks(backbone, names, seed)
    if encoder.gradients:
        encoder.gradients.remember_negatives(whole)
    embedded = encoder.embed_all(chosen)
    warn_of_skipped(embedded.skipped)
    chosen, blocks = chosen.select(embedded.rows), _split(encoder, embedded.vectors)

    candidates: list[Candidate] = []
    if is_search:
        recipe, candidates = search_recipe(backbone, chosen, blocks, trial_passes, seed)
        encoder = with_blocks(backbone, recipe.blocks, seed)
        if encoder.gradients:
            encoder.gradients.remember_negatives(whole)
        if not set(recipe.blocks) <= set(blocks):
            blocks = _split(encoder, encoder.embed_all(chosen).vectors)
    elif recipe is None:
        recipe = label_free
        if len(chosen) < LEAST_TO_WHITEN:
            raise EverlearnError(
                f"--features auto needs at least {LEAST_TO_WHITEN} items. Add more."
            )

    boosted = replace(encoder, projection=recipe.fit(blocks), vote=recipe.vote)
    width = _checked_width(boosted, chosen)
    with storage.replacing(folder, overwrite, BOOSTED_FORMAT) as draft:
        save_encoder(boosted, draft, with_backbone=False)
    return BoostResult(
        encoder=folder,
        recipe=str(recipe),
        blocks=list(recipe.blocks),
        width=width,
        passes=1 + (encoder.gradients.view_count if encoder.gradients else 0),
        count=len(chosen),
        skipped=embedded.skipped,
        candidates=candidates,
    )


def named_recipe(features: str, backbone: Encoder) -> Recipe | None:
    """None for `auto`."""
    names = [name.strip() for name in features.lower().split("+")]
    if names == ["auto"]:
        return None
    if names == ["paper"]:
        names = [
            name for name in ("kl", "dino", "simclr") if name in gradients_for(backbone.modality)
        ]
    for name in names:
        if name != "plain" and name not in OBJECTIVES:
            raise unknown_name("--features", name, ["auto", "plain", "paper", *OBJECTIVES])
    return Recipe((OWN, *dict.fromkeys(name for name in names if name != "plain")))


def view_counts(backbone: Encoder) -> dict[str, int]:
    """The views that each gradient needs, for those that suit this encoder."""
    with seeded(0):
        names = gradients_for(backbone.modality) if backbone.network.eager.layer is not None else []
        return {name: OBJECTIVES[name](backbone).view_count for name in names}


def search_recipe(
    backbone: Encoder,
    dataset: Dataset,
    blocks: dict[str, Tensor],
    trial_passes: int,
    seed: int,
) -> tuple[Recipe, list[Candidate]]:
    def trial(name: str, rows: list[int]) -> Tensor:
        encoder = with_blocks(backbone, [name], seed)
        if encoder.gradients:
            encoder.gradients.remember_negatives(dataset, most=max(TRIAL_NEGATIVES, len(rows) // 4))
        return torch.from_numpy(encoder.embed_all(dataset.select(rows)).vectors)

    log.info(f"Comparing candidates on {len(dataset):,} labelled items.")
    labels = class_numbers(dataset.labels, class_names(dataset.labels))
    search = Search(blocks, labels, list(backbone.network.profile.poolings))
    costly = {name: views for name, views in view_counts(backbone).items() if views}
    label_free = label_free_recipe(backbone.modality, list(backbone.network.profile.poolings))
    return search.choose(label_free, costly, trial, trial_passes), list(search.account.values())


def _has_labels_to_choose_by(dataset: Dataset) -> bool:
    """A column of ids or of free text is no use: items must mostly share their labels."""
    sizes = [size for size in Counter(filter(None, dataset.labels)).values() if size > 1]
    labelled = sum(label is not None for label in dataset.labels)
    if len(sizes) > 1 and sum(sizes) >= max(LEAST_LABELLED, labelled / 2):
        return True
    log.info("There are too few labels to choose by, so the label-free recipe is used.")
    return False


def _sampled(dataset: Dataset, count: int, seed: int, by_label: bool) -> Dataset:
    if not by_label:
        return dataset.sample(count, seed)
    labelled = dataset.labelled()
    return labelled.select(stratified(labelled.labels, count, seed))


def _checked_width(encoder: Encoder, dataset: Dataset) -> int:
    """For a module of unknown build, also make sure that its samples do not interact."""
    is_unknown = encoder.source is None
    samples = [sample for _, sample in Reader(dataset.sample(1 + 2 * is_unknown), encoder.prepare)]
    together = torch.from_numpy(encoder.features(samples))
    if (
        is_unknown
        and F.cosine_similarity(together[:1], torch.from_numpy(encoder.features(samples[:1])))
        < 0.99
    ):
        raise EverlearnError(
            "This module's vectors depend on the rest of the batch. Name a --layer whose input has "
            "the batch on its first axis, and remove any batch statistics."
        )
    return encoder.width


def _split(encoder: Encoder, vectors: object) -> dict[str, Tensor]:
    return dict(zip(encoder.blocks, torch.as_tensor(vectors).split(encoder.widths, 1), strict=True))
