"""How often drift is found when it is there, and when it is not.

    python benchmarks/drift.py DATA RUN...

Each RUN's first version was trained on one PACS domain's train folder, or on CIFAR-100's first
training shard. Batches are drawn from images that it has not seen.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import everlearn
from everlearn.data.opening import open_data
from everlearn.evaluation.shift import DataProfile, change_points, shift_between
from everlearn.runs.folder import RunFolder
from everlearn.runs.plan import SHORTEST_STRETCH

DRAWS, STREAMS, NEAR = 200, 50, 10
DOMAINS = ["art_painting", "cartoon", "photo", "sketch"]


def main(data, *runs):
    rng, data = np.random.default_rng(0), Path(data)
    sets = {name: open_data(data / "pacs" / name / "test") for name in DOMAINS}
    sets["cifar100"] = open_data(data / "cifar100/test-*").select(range(5000))
    for folder in runs:
        run, encoder = RunFolder.open(folder), everlearn.load(f"{folder}@1")
        seen = run.statistics(1)
        vectors = {name: encoder.embed_all(found).vectors for name, found in sets.items()}

        def draw(name, count, vectors=vectors):
            return vectors[name][rng.permutation(len(vectors[name]))[:count]]

        print(f"{folder}, trained on {run.plan.tasks[0].data}")
        for count in (32, 128):
            alarms = {
                name: np.mean(
                    [
                        shift_between(seen, DataProfile.of(draw(name, count))).is_real
                        for _ in range(DRAWS)
                    ]
                )
                for name in sets
            }
            print(f"  alarms in batches of {count}:", *(f"{n} {a:.1%}" for n, a in alarms.items()))
        found = extra = 0
        for _ in range(STREAMS):
            parts = [draw(name, rng.integers(100, 200)) for name in rng.permutation(DOMAINS)]
            cuts = np.array(change_points(torch.cat(parts), SHORTEST_STRETCH))
            ends = np.cumsum([len(part) for part in parts])[:-1]
            hits = sum(np.any(np.abs(cuts - end) <= NEAR) for end in ends)
            found, extra = found + hits, extra + len(cuts) - hits
        print(f"  PACS streams: {found} of {3 * STREAMS} boundaries found, {extra} other cuts")
        false = sum(
            bool(change_points(draw("cifar100", 2000), SHORTEST_STRETCH)) for _ in range(STREAMS)
        )
        print(f"  shuffled CIFAR-100 streams that were cut: {false} of {STREAMS}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
