"""Texts a second beside sentence-transformers: python benchmarks/text_speed.py TABLE

The peer gets the best of float32 and bf16 weights, and of three batch sizes.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

from common import best_seconds, machine
from sentence_transformers import SentenceTransformer

import everlearn
from everlearn.data.dataset import Reader
from everlearn.data.opening import open_data
from everlearn.data.texts import decode_text


def compare(data, name, count):
    texts = [text for _, text in Reader(open_data(data, "text").sample(count), decode_text)]
    with tempfile.TemporaryDirectory() as folder:
        kl = everlearn.load(everlearn.boost(name, texts[:600], Path(folder) / "kl", features="kl"))
    half = SentenceTransformer(name).bfloat16()
    work = {
        f"peer bf16, batch {n}": partial(half.encode, texts, batch_size=n) for n in (32, 128, 256)
    }
    work["peer float32, batch 128"] = partial(
        SentenceTransformer(name).encode, texts, batch_size=128
    )
    work |= {"plain": partial(everlearn.load(name).encode, texts), "kl": partial(kl.encode, texts)}
    rate = {key: len(texts) / seconds for key, seconds in best_seconds(work, 3).items()}
    peer = max(value for key, value in rate.items() if key.startswith("peer"))
    ratios = {f"{key}, times the peer's rate": rate[key] / peer for key in ("plain", "kl")}
    return {"machine": machine(), "texts a second": rate, **ratios}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--count", type=int, default=3000)
    given = parser.parse_args()
    print(json.dumps(compare(given.data, given.model, given.count), indent=1))
