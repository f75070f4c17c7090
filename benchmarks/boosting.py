"""What `boost` gains with labels: python benchmarks/boosting.py DATA --page docs/results.md

DATA holds banking77/, cifar100/, pacs/ and fsdd/. Each row's features are computed once, and every
column is scored on them by the code that `boost` uses. Results are kept in --cache as they come,
so a stopped run carries on. The tables replace the marked part of the page.
"""

import argparse
import re
from dataclasses import replace
from pathlib import Path

import torch
from common import cached, markdown, replace_tables

import everlearn
from everlearn.boosting.adapt import ViewedFeatures, default_blocks
from everlearn.boosting.boost import VIEWS_WITH_LABELS, Booster, Options, fit_design, paper_pca
from everlearn.boosting.selection import PAPER_VOTE, Design
from everlearn.data.opening import open_data
from everlearn.data.splits import class_names, class_numbers, first_of_each_class, stratified
from everlearn.evaluation.probes import Probe, percent
from everlearn.models.architecture import OWN

SHOTS = 5
SETS = {
    "Banking-77": "banking77/{}.csv",
    "CIFAR-100": "cifar100/{}-*",
    "PACS": "pacs/*/{}",
    "Spoken digits": "fsdd/{}",
}
MODELS = {
    "BERT": "google-bert/bert-base-uncased",
    "T5": "google-t5/t5-small",
    "MiniLM": "sentence-transformers/all-MiniLM-L6-v2",
    "DINOv2": "facebook/dinov2-small",
    "ResNet-18": "timm/resnet18.a1_in1k",
    "wav2vec2": "facebook/wav2vec2-base-960h",
    "Whisper": "openai/whisper-tiny",
}
IMAGE_MODELS = ("DINOv2", "ResNet-18")
ROWS = [
    *(("Banking-77", model, None) for model in ("BERT", "T5", "MiniLM")),
    *(("CIFAR-100", model, (2500, 1000)) for model in IMAGE_MODELS),
    *(("PACS", model, None) for model in IMAGE_MODELS),
    *(("Spoken digits", model, None) for model in ("wav2vec2", "Whisper")),
]
"""With the sizes of stratified subsets of train and test."""
COLUMNS = ["plain", "+ KL", "label-free", "auto"]


def measure(folder, data, model, sizes):
    plain = everlearn.load(MODELS[model])
    whole = [open_data(folder / SETS[data].format(p), plain.modality) for p in ("train", "test")]
    train, test = (
        part.select(stratified(part.labels, size, seed=0))
        for part, size in zip(whole, sizes or map(len, whole), strict=True)
    )
    booster = Booster(plain, train, Options())
    blocks = (*booster.poolings(), "kl")
    queries = booster.with_blocks(list(blocks)).embed_all(test).vectors
    asked = class_numbers(test.labels, class_names(train.labels))
    everything = booster.search(blocks, train, VIEWS_WITH_LABELS * max(1, len(train) // 5000))
    few = booster.search(
        blocks, train.select(first_of_each_class(train.labels, SHOTS)), VIEWS_WITH_LABELS
    )
    return [score(booster, search, queries, asked) for search in (everything, few)]


def sampled(search, count):
    """The search that `boost` would make, on a stratified sample."""
    rows, part = torch.tensor(stratified(search.labels, count, seed=0)), search.part
    kept = torch.isin(part.viewed, rows)
    viewed = torch.searchsorted(rows, part.viewed[kept])
    smaller = ViewedFeatures(part.rows[rows], part.features[rows], part.views[kept], viewed, [])
    return replace(search, part=smaller, labels=search.labels[rows])


def score(booster, whole, queries, asked):
    search = sampled(whole, booster.options.sample)

    def joined(features, names):
        parts = torch.as_tensor(features).split([*search.widths.values()], 1)
        return torch.cat(
            [dict(zip(search.widths, parts, strict=True))[n] for n in names], 1
        ).numpy()

    def accuracy(names, projection, vote):
        project = projection or (lambda vectors: vectors)
        bank, sought = (
            torch.as_tensor(project(joined(x, names))) for x in (whole.part.features, queries)
        )
        return percent(Probe("knn", vote).predict(bank, whole.labels, sought) == asked)

    def as_in_the_paper(*names):
        return accuracy(
            names, paper_pca(joined(search.part.features, names), search.widths[OWN]), PAPER_VOTE
        )

    def closed_form(design):
        return accuracy(design.blocks, fit_design(design, search), design.vote)

    usual = Design(tuple(default_blocks(booster.plain)))
    chosen = search.choose(usual, booster.poolings(), {}, None, 0)
    return {
        "sizes": f"{len(whole.labels):,} + {len(asked):,}",
        "plain": as_in_the_paper(OWN),
        "+ KL": as_in_the_paper(OWN, "kl"),
        "label-free": closed_form(replace(usual, uses_labels=False)),
        "auto": closed_form(chosen) if chosen else accuracy([OWN], None, PAPER_VOTE),
        "chose": "+".join(chosen.blocks) if chosen else "plain",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--page", type=Path)
    parser.add_argument("--cache", type=Path, default=Path("runs/boosting"))
    parser.add_argument("--only", default="", help="Measure only the rows that match this.")
    given = parser.parse_args()
    found = {}
    for row in ROWS:
        name = " ".join(row[:2])
        job = (measure, given.data, *row) if re.search(given.only, name) else ()
        if result := cached(given.cache, name, *job):
            print(name, found.setdefault(row, result), flush=True)
    text = "\n\n".join(
        markdown(
            [title, "Encoder", "Train + test", *COLUMNS, "auto chose"],
            [
                [
                    *row[:2],
                    r[side]["sizes"],
                    *(f"{r[side][c]:.1f}" for c in COLUMNS),
                    r[side]["chose"],
                ]
                for row, r in found.items()
            ],
        )
        for side, title in enumerate(("All labels", f"{SHOTS} labels a class"))
    )
    replace_tables(given.page, "boosting", text) if given.page else print(text)


if __name__ == "__main__":
    main()
