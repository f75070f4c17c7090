"""An index through four upgrades, and the rate of indexing beside that of embed.

python benchmarks/indexes.py upgrade DATA RUN    # RUN: a cifar100-quick experiment
python benchmarks/indexes.py rate MODEL DATA
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import everlearn
from everlearn.data.images import decode_image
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
        {"upgrade": upgrade, "rate": rate}[sys.argv[1]](Path(folder), *sys.argv[2:])
