"""Exact search beside scikit-learn and faiss, and approximate search among a million vectors.

python benchmarks/search.py exact
python benchmarks/search.py million
"""

import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from common import best_seconds, machine

import everlearn
from everlearn.data.vectors import EMBEDDING, MADE_BY, as_column
from everlearn.ops.knn import Bank

WIDTH = 384


def scattered(count, seed):
    vectors = np.random.default_rng(seed).standard_normal((count, WIDTH), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def clustered(count, seed):
    """5,000 overlapping groups of unequal size, off centre, with variance falling as 1/rank."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    centres = fixed.standard_normal((5000, WIDTH), np.float32)
    turn = np.linalg.qr(fixed.standard_normal((WIDTH, WIDTH)))[0].astype(np.float32)
    spreads = np.arange(1, WIDTH + 1, dtype=np.float32) ** -0.5
    groups = (len(centres) * rng.random(count) ** 2).astype(int)
    vectors = (centres[groups] + rng.standard_normal((count, WIDTH), np.float32)) * spreads
    vectors = vectors @ turn + 0.1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def exact(make):
    import faiss
    from sklearn.neighbors import NearestNeighbors

    bank, queries, found = make(100_000, 1), make(4096, 2), {}
    flat, brute = faiss.IndexFlatIP(WIDTH), NearestNeighbors(n_neighbors=20, algorithm="brute")
    ours = Bank(torch.from_numpy(bank))
    flat.add(bank)
    brute.fit(bank)  # on unit vectors Euclidean ranks as cosine does, and is its fastest metric
    searches = {
        "everlearn": lambda: ours.nearest(torch.from_numpy(queries), 20)[1].numpy(),
        "scikit-learn": lambda: brute.kneighbors(queries, return_distance=False),
        "faiss flat": lambda: flat.search(queries, 20)[1],
    }
    timed = {name: lambda n=name: found.update({n: searches[n]()}) for name in searches}
    seconds = best_seconds(timed, repeats=3)
    for name, took in seconds.items():
        same = (np.sort(found[name]) == np.sort(found["everlearn"])).all(1).sum()
        print(
            f"{make.__name__}, {name}: {len(queries) / took:,.0f} queries/s, "
            f"{took / seconds['everlearn']:.2f}× our time, same neighbours for {same}"
        )


def build(folder):
    started = time.monotonic()
    synthetic_index(Path(folder), 10**6)
    print(f"Built in {time.monotonic() - started:.0f} s, {peak()}")


def synthetic_index(folder, count):
    """Made-up vectors, brought in as those of `embed` are. Its encoder costs next to nothing."""
    network = torch.nn.Sequential(torch.nn.Conv2d(3, WIDTH, 16), torch.nn.Flatten())
    encoder = everlearn.load(network, preprocessing={"size": 16})
    columns = {"id": pa.string(), EMBEDDING: pa.list_(pa.float32(), WIDTH)}
    schema = pa.schema(columns, metadata={MADE_BY: encoder.identity})
    with pq.ParquetWriter(
        file := folder / "vectors.parquet", schema, use_dictionary=False
    ) as writer:
        for start in range(0, count, 2**15):
            ids = [f"item-{number}" for number in range(start, min(start + 2**15, count))]
            writer.write_table(
                pa.table([ids, as_column(clustered(len(ids), 10 + start))], schema=schema)
            )
    return everlearn.Index(everlearn.index(encoder, file, folder / "index"), encoder)


def query(folder):
    searcher = everlearn.Index(Path(folder, "index")).searcher()
    queries, found, times = clustered(500, 2), [], []
    for one in queries[:, None]:
        started = time.perf_counter()
        found += searcher.nearest(one, 10)
        times.append(1000 * (time.perf_counter() - started))
    print(f"A query: mean {np.mean(times):.1f} ms, median {np.median(times):.1f} ms, {peak()}")
    started = time.perf_counter()
    truth = searcher.nearest(queries, 10, exact=True)
    recall = [len({n.id for n in a} & {n.id for n in b}) for a, b in zip(found, truth, strict=True)]
    took = time.perf_counter() - started
    print(f"Recall@10 {np.mean(recall) / 10:.3f}. Exact: {took:.1f} s, {peak()}")


def peak():
    return f"peak {resource.getrusage(0).ru_maxrss / 2**20:.2f} GiB"


if __name__ == "__main__":
    if sys.argv[1] == "exact":
        print(machine())
        exact(scattered)
        exact(clustered)
    elif sys.argv[1] == "million":
        with TemporaryDirectory() as scratch:
            for stage in ("build", "query"):
                subprocess.run([sys.executable, __file__, stage, scratch], check=True)
    else:
        {"build": build, "query": query}[sys.argv[1]](sys.argv[2])
