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
from tiny_models import make_texts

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


@pytest.fixture
def version_2(tmp_path, float32):
    return shutil.copytree(Path(__file__).parent / "stored/v2", tmp_path / "sample")


def test_a_closed_form_run_and_a_fast_encoder(version_2):
    texts, _ = make_texts(4, 12, seed=0)
    for model, expected in json.loads((version_2 / "text-vectors.json").read_text()).items():
        found = everlearn.load(version_2 / model).encode(texts[0])[0]
        np.testing.assert_allclose(found, expected, atol=1e-2 if "fast" in model else 1e-4)
    assert everlearn.load(version_2 / "fast-text").network.int8_ranges
    assert everlearn.update(version_2 / "text-run", texts).version == 2


def test_a_sweep(version_2):
    everlearn.report(version_2 / "sweep", out=version_2 / "chart.svg")
    assert "finetune" in (version_2 / "chart.svg").read_text()
    assert len(everlearn.load(version_2 / "sweep/runs/simclr-finetune-1").encode(IMAGES)) == 24
