"""The accuracy of gradient features: python benchmarks/results.py DATA --page docs/results.md

DATA holds banking77/, cifar100/, pacs/ and fsdd/. Each row's blocks are computed once and kept
in --cache, so a stopped run carries on, and every column is scored on the same vectors by the
code that `boost` and `evaluate` use. The tables replace the marked part of the page.
"""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from everlearn.encoders.blocks import BlockEncoder
from everlearn.models.network import OWN

from everlearn import storage
from everlearn.boosting.boost import SAMPLE, TRIAL_PASSES, view_counts
from everlearn.boosting.selection import PLAIN, Recipe, Search, label_free_recipe
from everlearn.data.opening import open_data
from everlearn.data.splits import class_names, class_numbers, first_of_each_class, stratified
from everlearn.encoders.loading import load_network
from everlearn.evaluation.probes import Probe, percent
from everlearn.settings import Vote

SHOTS = 5
SETS = {
    "Banking-77": "banking77/{}.csv",
    "CIFAR-100": "cifar100/{}-*",
    "PACS": "pacs/*/{}",
    "Spoken digits": "fsdd/{}",
}
MODALITIES = dict(zip(SETS, ("text", "image", "image", "audio"), strict=True))
MODELS = {
    "BERT": "google-bert/bert-base-uncased",
    "T5": "google-t5/t5-small",
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
    "DINO ViT-S": "timm/vit_small_patch16_224.dino",
    "DINOv2": "facebook/dinov2-small",
    "ResNet-18": "timm/resnet18.a1_in1k",
    "wav2vec2": "facebook/wav2vec2-base-960h",
    "Whisper": "openai/whisper-tiny",
}
COLUMNS = ["plain", "+ KL", "+ DINO", "paper", "whitened plain", "label-free", "auto"]


@dataclass(frozen=True)
class Row:
    data: str
    model: str
    sizes: tuple[int, int] | None = None
    """Stratified subsets of train and test."""
    many_views: bool = False


IMAGE_MODELS = ("DINO ViT-S", "DINOv2", "ResNet-18")
ROWS = [
    Row("Banking-77", "BERT"),
    Row("Banking-77", "BERT", (1540, 770), many_views=True),
    Row("Banking-77", "T5", many_views=True),
    Row("Banking-77", "MiniLM", many_views=True),
    *(Row("CIFAR-100", model, (2500, 1000)) for model in IMAGE_MODELS),
    *(Row("PACS", model) for model in IMAGE_MODELS),
    Row("PACS", "DINO ViT-S", (600, 400), many_views=True),
    Row("Spoken digits", "wav2vec2"),
    Row("Spoken digits", "wav2vec2", (200, 100), many_views=True),
    Row("Spoken digits", "Whisper"),
    Row("Spoken digits", "Whisper", (100, 100), many_views=True),
]


def extract(row, folder):
    backbone = load_network(MODELS[row.model])
    whole = [
        open_data(folder / SETS[row.data].format(split), backbone.modality)
        for split in ("train", "test")
    ]
    views = {
        name: count for name, count in view_counts(backbone).items() if row.many_views or not count
    }
    encoder = BlockEncoder(backbone, [*backbone.poolings, *views], seed=0)
    encoder.remember_negatives(whole[0])
    names, tensors = class_names(whole[0].labels), {}
    for split, part, size in zip(
        ("train", "test"), whole, row.sizes or map(len, whole), strict=True
    ):
        part = part.select(stratified(part.labels, size, seed=0))
        embedded = encoder.embed_all(part)
        tensors |= {
            f"{split}/{name}": block for name, block in encoder.split(embedded.vectors).items()
        }
        tensors[f"{split}/labels"] = torch.tensor(class_numbers(part.labels, names)[embedded.rows])
    return {"poolings": backbone.poolings, "views": views}, tensors


def cached(row, folder, cache):
    """What the blocks are, then (blocks, labels) for train and for test."""
    stem = f"{row.data} {row.model} {row.sizes} {row.many_views}"
    described, stored = cache / f"{stem}.json", cache / f"{stem}.safetensors"
    if not described.exists():
        about, tensors = extract(row, folder)
        storage.write_tensors(stored, tensors)
        storage.write_json(described, about)
    about, tensors = storage.read_json(described), storage.read_tensors(stored)
    names = [*about["poolings"], *about["views"]]
    return about, *(
        ({name: tensors[f"{split}/{name}"] for name in names}, tensors[f"{split}/labels"].numpy())
        for split in ("train", "test")
    )


def subset(part, rows):
    return {name: block[rows] for name, block in part[0].items()}, part[1][rows]


def score(row, about, train, test):
    """Each column's accuracy, and the recipe that auto chose."""
    blocks, labels = subset(train, stratified(train[1], SAMPLE, seed=0))
    costly = {name: count for name, count in about["views"].items() if count}
    search = Search({n: b for n, b in blocks.items() if n not in costly}, labels, about["poolings"])
    label_free = label_free_recipe(MODALITIES[row.data], about["poolings"])
    recipes = {
        "plain": PLAIN,
        "+ KL": Recipe((OWN, "kl")),
        "whitened plain": Recipe((OWN,), 1.0, Vote()),
        "label-free": label_free,
        "auto": search.choose(
            label_free, costly, lambda name, rows: blocks[name][rows], TRIAL_PASSES
        ),
    }
    if "dino" in costly:
        recipes["+ DINO"] = Recipe((OWN, "kl", "dino"))
    if costly:
        recipes["paper"] = Recipe((OWN, "kl", *costly))

    def accuracy(recipe):
        project = recipe.fit(blocks) or (lambda vectors: vectors)
        bank, queries = (project(recipe.joined(part[0])) for part in (train, test))
        return percent(Probe("knn", recipe.vote).predict(bank, train[1], queries) == test[1])

    return {column: accuracy(recipe) for column, recipe in recipes.items()}, recipes["auto"]


def table(lines):
    def gain(first, second):
        return [scores[first] - scores[second] for *_, scores, _ in lines if second in scores]

    cells = [
        ["Data", "Encoder", "Train + test", *COLUMNS, "auto chose"],
        ["---"] * (len(COLUMNS) + 4),
    ]
    for row, sizes, scores, recipe in lines:
        figures = [f"{scores[column]:.1f}" if column in scores else "" for column in COLUMNS]
        chosen = "plain" if recipe == PLAIN else f"{'+'.join(recipe.blocks)}, {recipe.whitening:g}"
        cells.append([row.data, row.model, "{:,} + {:,}".format(*sizes), *figures, chosen])
    return "\n".join(f"| {' | '.join(line)} |" for line in cells) + (
        f"\n\nAgainst plain, auto gains {np.mean(gain('auto', 'plain')):+.1f} on average and "
        f"{min(gain('auto', 'plain')):+.1f} at worst; the label-free recipe gains "
        f"{np.mean(gain('label-free', 'plain')):+.1f} and {min(gain('label-free', 'plain')):+.1f}. "
        f"Against paper, auto gains {np.mean(gain('auto', 'paper')):+.1f} on average."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--page", type=Path, required=True)
    parser.add_argument("--cache", type=Path, default=Path("runs/results"))
    given = parser.parse_args()
    full, few = [], []
    for row in ROWS:
        about, train, test = cached(row, given.data, given.cache)
        for lines, part in (
            (full, train),
            (few, subset(train, first_of_each_class(train[1], SHOTS))),
        ):
            lines.append((row, (len(part[1]), len(test[1])), *score(row, about, part, test)))
            print(*lines[-1], flush=True)
    tables = f"## All labels\n\n{table(full)}\n\n## {SHOTS} labels a class\n\n{table(few)}"
    marked = re.compile(r"(?<=<!-- tables -->\n).*(?=<!-- end of tables -->)", re.DOTALL)
    page = given.page.read_text(encoding="utf-8")
    storage.write_text(given.page, marked.sub(lambda _: tables + "\n", page))


if __name__ == "__main__":
    main()
