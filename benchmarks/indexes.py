"""An index through upgrades, with few labels and under small writes, and the rate of indexing.

python benchmarks/indexes.py upgrade DATA RUN    # RUN: a cifar100-quick experiment
python benchmarks/indexes.py rate MODEL DATA
python benchmarks/indexes.py few MODEL TRAIN TEST   # folders of classes
python benchmarks/indexes.py writes
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from search import synthetic_index

import everlearn
from everlearn.data.images import decode_image
from everlearn.data.opening import open_data
from everlearn.data.scenarios import cut_into_tasks


def upgrade(scratch, data, run):
    """Images are passed from memory, so the index can never find them again."""
    cut = cut_into_tasks("class", f"{data}/cifar100/train-*", f"{data}/cifar100/test-*", 5, None)
    train, test = (
        (
            np.stack([decode_image(item) for item in part.fetch(range(len(part)))]),
            np.array(part.labels),
        )
        for part in (cut.train.dataset, cut.test.dataset)
    )
    index = scratch / "index"
    for task in range(5):
        model, new = f"{run}@{task + 1}", tuple(part[cut.tasks == task] for part in train)
        if task:
            print(everlearn.upgrade(index, model, new[0]).quality)
            everlearn.add(index, new)
        else:
            everlearn.index(model, new, index)
    print(f"Upgraded: {everlearn.classify(index, test).accuracy:.2f}")
    for name, version in (("Embedded again", 5), ("First encoder", 1)):
        print(f"{name}: {everlearn.evaluate(f'{run}@{version}', train, test).accuracy:.2f}")


def few(scratch, model, train, test):
    """Ten draws of five labels a class. Each time, the folder is renamed and added twice."""
    (folder := scratch / "photos").mkdir()
    classes = {}
    for file in sorted(Path(train).glob("*/*")):
        shutil.copy(file, folder / (name := f"{file.parent.name}-{file.name}"))
        classes.setdefault(file.parent.name, []).append(name)
    index = everlearn.Index(everlearn.index(model, folder, scratch / "index"))
    queries, truth = index.encoder.encode(test), open_data(test).labels
    ours, first, embedded, changed = [], [], 0, 0
    for draw in range(10):
        for label, names in classes.items():
            chosen = np.random.default_rng([draw, *label.encode()]).choice(names, 5, replace=False)
            index.relabel(label, [folder / name for name in chosen])
        before, folder = index.items().items, folder.rename(scratch / f"photos-{draw}")
        embedded += sum(index.add(folder).embedded for _ in range(2))
        changed += sum(a.label != b.label for a, b in zip(before, index.items().items, strict=True))
        predictions = index.searcher().classify(truth, queries)
        ours += [p.label == p.id for p in predictions]
        first += [p.neighbours[0].label == p.id for p in predictions]
        for _ in classes:
            index.undo()
    print(f"Embedded again: {embedded}. Labels changed: {changed}.")
    print(f"Accuracy {100 * np.mean(ours):.1f}, first neighbour {100 * np.mean(first):.1f}")


def writes(scratch, count=200_000):
    """The encoder costs next to nothing, so the times are the index's own."""

    def size():
        return sum(file.stat().st_size for file in index.path.rglob("*") if file.is_file())

    def timed(work):
        started = time.perf_counter()
        work()
        return 1000 * (time.perf_counter() - started)

    index = synthetic_index(scratch, count)
    fresh, ids = size(), [item.id for item in index.items().items[:: count // 100]]
    images = np.random.default_rng(0).integers(256, size=(100, 16, 16, 3), dtype=np.uint8)
    times = {
        "add": [timed(lambda image=image: index.add([image])) for image in images],
        "relabel": [timed(lambda name=name: index.relabel("x", name)) for name in ids],
    }
    for verb, took in times.items():
        print(f"{verb}: median {np.median(took):.0f} ms, slowest {max(took):.0f} ms")
    print(f"Disk: {fresh >> 20} MiB, then {size() / fresh:.3f} times that")
    for verb, *rest in (["relabel", "y", ids[0]], ["undo"], ["items", ids[0]], ["remove", ids[0]]):
        line = [sys.executable, "-m", "everlearn", verb, index.path, *rest]
        took = timed(lambda line=line: subprocess.run(line, check=True, capture_output=True))
        print(f"{verb}, from a cold process: {took:.0f} ms")


def rate(scratch, model, data):
    encoder, rates = everlearn.load(model), {"embed": [], "index": []}
    for _ in range(3):
        for verb, out in (("embed", "vectors.parquet"), ("index", "index")):
            result = getattr(everlearn, verb)(encoder, data, scratch / out, overwrite=True)
            rates[verb].append(result.items_per_second)
    embed, index = map(max, rates.values())
    print(f"{model}: embed {embed:,.0f} a second, index {index:,.0f}: {index / embed:.0%}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        {"upgrade": upgrade, "rate": rate, "few": few, "writes": writes}[sys.argv[1]](
            Path(folder), *sys.argv[2:]
        )
