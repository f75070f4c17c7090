"""Peak memory and the wait for data, as a folder of mixed JPEG files grows.

python benchmarks/large_folders.py 10000 100000
"""

import io
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

SIZES = [(320, 240), (200, 400), (640, 360), (96, 96)]
LARGE, LARGE_EVERY = (4000, 3000), 1000


def write_folder(folder, count):
    """Links to 51 pictures. Nothing in the product knows that they repeat."""
    rng, files = np.random.default_rng(0), []
    for size in [LARGE, *(SIZES * 13)[:50]]:
        picture = Image.fromarray(rng.integers(256, size=(9, 12, 3), dtype=np.uint8))
        picture.resize(size).save(file := io.BytesIO(), "JPEG")
        files.append(folder / f"{len(files)}.jpg")
        files[-1].write_bytes(file.getvalue())
    for number in range(len(files), count):
        os.link(
            files[0 if number % LARGE_EVERY == 0 else 1 + number % 50], folder / f"{number}.jpg"
        )


def train(folder, out):
    import everlearn
    from everlearn.data.source import Source

    take, waits = Source.take, []

    def timed(source, rows, then=None):
        started = time.perf_counter()
        pixels = take(source, rows, then)
        waits.append((time.perf_counter() - started) * (then is not None))
        return pixels

    Source.take, started = timed, time.perf_counter()
    result = everlearn.train(folder, out, epochs=1)
    print(
        f"{result.images:,} images: peak {resource.getrusage(0).ru_maxrss / 2**20:.2f} GiB, waited "
        f"{sum(waits) / result.train_seconds:.2%} of {result.train_seconds:.0f} s of training; "
        f"{time.perf_counter() - started:.0f} s in all"
    )


if __name__ == "__main__":
    if sys.argv[1] == "train":
        train(*sys.argv[2:])
    else:
        for count in map(int, sys.argv[1:]):
            with TemporaryDirectory() as images, TemporaryDirectory() as out:
                write_folder(Path(images), count)
                subprocess.run([sys.executable, __file__, "train", images, out], check=True)
