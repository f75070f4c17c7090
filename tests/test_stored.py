"""What users have stored must go on opening.

tests/stored holds a small sample of each format, with the vectors that it gave. A sample is never
made again: a new format version adds a folder beside it.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import make_images

import everlearn
from everlearn import EverlearnError

IMAGES = make_images(4, 6, seed=0)[0]


@pytest.fixture(params=sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda p: p.name)
def sample(request, tmp_path, float32):
    return shutil.copytree(request.param, tmp_path / "sample")


def test_a_run_and_its_encoder(sample):
    expected = json.loads((sample / "vector.json").read_text())
    for model in ("run", "run/versions/1"):
        np.testing.assert_allclose(
            everlearn.load(sample / model).encode(IMAGES[0])[0], expected, atol=1e-4
        )
    assert not everlearn.drift(sample / "run", IMAGES).drift
    assert everlearn.update(sample / "run", IMAGES).version == 2


def test_an_index_and_its_boosted_encoder(sample):
    best = everlearn.search(sample / "index", IMAGES[7]).results[0]
    assert (best.label, best.score) == ("1", pytest.approx(0, abs=1e-3))  # it is Euclidean
    assert everlearn.add(sample / "index", IMAGES[6:9]).unchanged == 3
    assert everlearn.upgrade(sample / "index", sample / "run", IMAGES).mapped == 24


def test_a_newer_index_is_refused(sample):
    header = sample / "index/index.json"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"format_version": 99}))
    with pytest.raises(EverlearnError, match="Upgrade everlearn"):
        everlearn.search(sample / "index", IMAGES[0])
