"""Adapt pretrained weights to PACS's domains in turn, and score every version on every domain.

    python benchmarks/adaptation.py DATA timm/resnet18.a1_in1k --image-size 64

DATA holds pacs/ and cifar100/. Each domain's copy is deleted before the next is learnt.
"""

import argparse
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from common import machine

import everlearn
from everlearn.data.opening import open_data

DOMAINS = ["sketch", "cartoon", "art_painting"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("backbone")
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--strategy")
    parser.add_argument("--tasks", type=int, default=3)
    parser.add_argument("--cifar", type=int, default=10_000, help="Images on each side; 0 skips.")
    parser.add_argument("--end-only", action="store_true", help="Score only the last version.")
    options = parser.parse_args()
    pacs, domains = options.data / "pacs", DOMAINS[: options.tasks]
    sets = {name: (pacs / name / "train", pacs / name / "test") for name in domains}
    old = {"photo": (pacs / "photo/train", pacs / "photo/test")}
    if options.cifar:
        parts = (open_data(options.data / f"cifar100/{part}-*") for part in ("train", "test"))
        old["cifar100"] = [part.select(range(options.cifar)) for part in parts]

    def score(model, chosen, note=""):
        encoder = everlearn.load(model)
        row = {
            name: everlearn.evaluate(encoder, *pair, protocol="knn").accuracy
            for name, pair in chosen.items()
        }
        print(Path(model).name, *(f"{name} {a:.1f}" for name, a in row.items()), note, flush=True)

    print(machine(), vars(options))
    with TemporaryDirectory() as scratch:
        run, inbox = Path(scratch, "run"), Path(scratch, "inbox")
        first = {name: vars(options)[name] for name in ("backbone", "image_size", "strategy")}
        for version, domain in enumerate(domains, start=1):
            shutil.copytree(pacs / domain / "train", inbox, copy_function=shutil.copyfile)
            started = time.monotonic()
            everlearn.update(run, inbox) if version > 1 else everlearn.train(inbox, run, **first)
            note = f"({time.monotonic() - started:.0f} s)"
            shutil.rmtree(inbox)
            if options.end_only:
                score(f"{run}@{version}", sets if version == len(domains) else {}, note)
                continue
            if version == 1:
                score(f"{run}@0", sets | old)
            learnt = {name: sets[name] for name in domains[:version]}
            score(f"{run}@{version}", learnt | (old if version in (1, len(domains)) else {}), note)


if __name__ == "__main__":
    main()
