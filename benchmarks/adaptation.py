"""What `train` and `update` gain over the untouched model, without labels.

    python benchmarks/adaptation.py DATA --page docs/results.md

DATA holds the sets named in SETS. Each result is kept in --cache as it comes, so a stopped run
carries on. --only picks results by a pattern, such as 'MiniLM|sequence'. The tables replace the
marked part of the page, and have a row for each result in the cache.
"""

import argparse
import re
import shutil
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.nn.functional as F
from common import cached, markdown, replace_tables

import everlearn
from everlearn.data.dataset import Reader
from everlearn.data.opening import open_data
from everlearn.data.splits import class_names, class_numbers
from everlearn.evaluation.retrieval import rankings, score_by_label
from everlearn.ops.vote import knn_predict
from everlearn.settings import Vote

SETS = {
    "Sketches": "pacs/sketch/{}",
    "Omniglot": "omniglot/{}",
    "Steel": "neu/{}",
    "CIFAR-100": "cifar100/{}-*",
    "Cartoons": "pacs/cartoon/{}",
    "Paintings": "pacs/art_painting/{}",
    "Photos": "pacs/photo/{}",
    "Banking-77": "banking77/{}.csv",
    "CLINC150": "clinc/{}.csv",
    "Spoken digits": "fsdd/{}",
}
CIFAR_SIZES = {"train": 5000, "test": 2000}
IMAGES, TEXTS = list(SETS)[:4], ["Banking-77", "CLINC150"]
MODELS = {
    "DINOv2-S, 112 px": ("facebook/dinov2-small", 112, [*IMAGES, "Paintings", "Photos"]),
    "DINOv2-S, 224 px": ("facebook/dinov2-small", 224, IMAGES),
    "ResNet-18, 112 px": ("timm/resnet18.a1_in1k", 112, [*IMAGES, "Paintings", "Photos"]),
    "MiniLM": ("sentence-transformers/all-MiniLM-L6-v2", None, TEXTS),
    "BERT": ("google-bert/bert-base-uncased", None, TEXTS[:1]),
    "wav2vec2": ("facebook/wav2vec2-base-960h", None, ["Spoken digits"]),
}
TRAINED = [("DINOv2-S, 112 px", "Omniglot")]
SEQUENCE, NEVER_LEARNT = [*IMAGES, "Cartoons"], "Photos"
VOTE, SHOTS, DRAWS = Vote(k=20, temperature=0.07), 5, 10


def open_set(folder, name, part):
    modality = "text" if name in TEXTS else "audio" if name == "Spoken digits" else "image"
    dataset = open_data(folder / SETS[name].format(part), modality)
    return dataset.select(range(CIFAR_SIZES[part])) if name == "CIFAR-100" else dataset


def unlabelled(dataset):
    """The items alone, shuffled, so that not even their order tells of labels."""
    items = list(dataset.fetch(range(len(dataset))))
    return [items[row] for row in np.random.default_rng(0).permutation(len(items))]


def features_of(encoder, folder, name):
    """For train and test: the features that the projection starts from, and class numbers."""
    parts = [open_set(folder, name, part) for part in ("train", "test")]
    return [
        (
            np.vstack([encoder.features(x) for _, x in encoder.chunks(Reader(p, encoder.prepare))]),
            class_numbers(p.labels, class_names(parts[0].labels)),
        )
        for p in parts
    ]


def score(project, parts):
    """kNN accuracy, the same with five labels a class over ten draws, and retrieval mAP."""
    (bank, known), (queries, asked) = ((torch.as_tensor(project(x)), y) for x, y in parts)

    def accuracy(rows):
        found = knn_predict(bank[rows], torch.as_tensor(known[rows]), queries, VOTE)
        return 100 * float((found.numpy() == asked).mean())

    rng, classes = np.random.default_rng(0), [np.flatnonzero(known == c) for c in np.unique(known)]
    draws = [np.concatenate([rng.permutation(c)[:SHOTS] for c in classes]) for _ in range(DRAWS)]
    retrieval = score_by_label(rankings(bank, queries, "cosine"), known, asked)
    return [accuracy(slice(None)), float(np.mean([*map(accuracy, draws)])), retrieval["map"]]


def half_whitening(own):
    own = torch.as_tensor(own)
    variances, axes = torch.linalg.eigh(own.T.cov())
    matrix = axes * (variances.clamp(min=0) + 0.01 * variances.mean()) ** -0.25
    return lambda x: F.normalize((torch.as_tensor(x[:, : own.shape[1]]) - own.mean(0)) @ matrix)


def single(folder, model, name, method):
    backbone, size, _ = MODELS[model]
    items = unlabelled(open_set(folder, name, "train"))
    with TemporaryDirectory() as scratch:
        started = time.process_time()
        run = everlearn.train(
            items, Path(scratch, "run"), backbone=backbone, image_size=size, method=method
        )
        seconds, encoder = time.process_time() - started, everlearn.load(run)
        parts, width = features_of(encoder, folder, name), encoder.widths[0]
    return {
        "items": len(items),
        "seconds": seconds,
        "own": score(lambda x: x[:, :width], parts),
        "half": score(half_whitening(parts[0][0][:, :width]), parts),
        "projected": score(encoder.project, parts),
    }


def sequence(folder, model):
    """Each version's scores on every domain. A domain's copy is deleted before the next comes."""
    backbone, size, _ = MODELS[model]
    with TemporaryDirectory() as scratch:
        run, inbox = Path(scratch, "run"), Path(scratch, "inbox")
        for number, name in enumerate(SEQUENCE):
            inbox.mkdir()
            for row, item in enumerate(unlabelled(open_set(folder, name, "train"))):
                content = item if isinstance(item, bytes) else Path(item).read_bytes()
                (inbox / f"{row}.png").write_bytes(content)
            if number:
                everlearn.update(run, inbox)
            else:
                everlearn.train(inbox, run, backbone=backbone, image_size=size)
            shutil.rmtree(inbox)
        versions = [everlearn.load(f"{run}@{n + 1}") for n in range(len(SEQUENCE))]
        parts = cache(lambda name: features_of(versions[0], folder, name))
        steps = [lambda x: x[:, : versions[0].widths[0]], *(v.project for v in versions)]
        return [[score(p, parts(name)) for name in (*SEQUENCE, NEVER_LEARNT)] for p in steps]


def figures(scores, form=".1f"):
    return " / ".join(format(score, form) for score in scores)


def tables(result):
    rows, gains = [], []
    for model, (*_, names) in MODELS.items():
        found = {name: r for name in names if (r := result(f"{model} {name} closed-form"))}
        for name, r in found.items():
            trained = result(f"{model} {name} simclr")
            cells = [figures(r[column]) for column in ("own", "half", "projected")]
            network = (
                [figures(trained["projected"]), f"{trained['seconds']:.0f}"]
                if trained
                else ["", ""]
            )
            rows.append([model, name, f"{r['items']:,}", *cells, f"{r['seconds']:.0f}", *network])
        if main := [name for name in names[:4] if name in found]:
            mean = np.mean([np.subtract(found[n]["projected"], found[n]["own"]) for n in main], 0)
            gains.append([model, ", ".join(main), figures(mean, "+.1f")])
    header = ["Model", "Data", "Items", "Own vector", "Half whitened", "Closed form", "Seconds"]
    text = [
        markdown(["Model", "Mean over", "Gain of the closed form"], gains),
        markdown([*header, "SimCLR, then the closed form", "Seconds"], rows),
    ]
    for model in MODELS:
        if steps := result(f"{model} sequence"):
            lines = zip(["nothing", *SEQUENCE], steps, strict=True)
            cells = [[after, *map(figures, scores)] for after, scores in lines]
            text.append(markdown([f"{model}, after", *SEQUENCE, NEVER_LEARNT], cells))
    return "\n\n".join(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--page", type=Path)
    parser.add_argument("--cache", type=Path, default=Path("runs/adaptation"))
    parser.add_argument("--only", default="")
    given = parser.parse_args()
    jobs = {}
    for model, (_, size, names) in MODELS.items():
        for name in names:
            for method in ("closed-form", *["simclr"] * ((model, name) in TRAINED)):
                jobs[f"{model} {name} {method}"] = (single, given.data, model, name, method)
        if size == 112:
            jobs[f"{model} sequence"] = (sequence, given.data, model)
    for name, job in jobs.items():
        if re.search(given.only, name):
            print(name, cached(given.cache, name, *job), flush=True)
    text = tables(lambda name: cached(given.cache, name))
    replace_tables(given.page, "adaptation", text) if given.page else print(text)


if __name__ == "__main__":
    main()
