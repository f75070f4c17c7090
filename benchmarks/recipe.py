"""What each part of widenet's recipe is worth: the accuracy and time with that part undone.

    python benchmarks/recipe.py DATA

DATA holds cifar100/ and pacs/. Only training images are used; some are held out to score on.
"""

import argparse
import logging
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import everlearn
from everlearn.data.opening import open_data

UNDONE = {
    "nothing": {},
    "Muon": {"optimizer.name": "adamw"},
    "small views": {"views.growth": [1.0]},
    "linear projector": {"method_options.hidden": [1024]},
    "one view distilled": {"strategy_options.views": 2},
    "widenet": {"backbone": "convnet"},
}


def cifar(data, _):
    train, held_out = (open_data(data / f"cifar100/train-0000{part}-*") for part in ("[01]", "4"))
    return train, held_out.select(range(5000)), {"epochs": 1, "image_size": 32, "batch_size": 128}


def pacs(data, scratch):
    for number, path in enumerate(sorted(data.glob("pacs/*/train/*/*"))):
        domain, _, label, name = path.parts[-4:]
        folder = scratch / domain / ("train" if number % 3 else "held-out") / label
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)
    settings = {"epochs": 12, "image_size": 64, "scenario": "domain"}
    return f"{scratch}/*/train", f"{scratch}/*/held-out", settings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    given = parser.parse_args()
    logging.getLogger("everlearn").setLevel(logging.WARNING)
    for prepare in (cifar, pacs):
        with TemporaryDirectory() as scratch:
            train, held_out, common = prepare(given.data, Path(scratch))
            for part, changes in UNDONE.items():
                for seed in given.seeds:
                    settings = common | changes | {"seed": seed, "score_every_task": False}
                    run = Path(scratch, "run")
                    result = everlearn.experiment(
                        "widenet", train, held_out, run, settings=settings, overwrite=True
                    )
                    figures = f"{result.average_accuracy:.1f}% in {result.train_seconds:.0f} s"
                    print(f"{prepare.__name__}, without {part}, seed {seed}: {figures}", flush=True)


if __name__ == "__main__":
    main()
