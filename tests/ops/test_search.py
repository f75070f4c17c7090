"""Exact search and the scores of retrieval."""

import os
import pickle

import numpy as np
import pytest
import torch
from helpers import make_images
from PIL import Image
from sklearn.metrics import average_precision_score
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances

import everlearn
from everlearn import EverlearnError
from everlearn.data.opening import open_data
from everlearn.evaluation.retrieval import score_revisited
from everlearn.ops import knn


def scattered(rng):
    return rng.normal(size=(9001, 24))


def clustered(rng):
    return 5 + rng.normal(size=(40, 24))[rng.integers(40, size=9001)] + 0.3 * scattered(rng)


def closer_than_rounding(rng):
    return rng.normal(size=(3, 24))[rng.integers(3, size=9001)] + 0.02 * scattered(rng)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("make", [scattered, clustered, closer_than_rounding])
def test_the_shortlist_misses_nothing(make, metric, monkeypatch):
    monkeypatch.setenv("EVERLEARN_PRECISION", "bfloat16")
    monkeypatch.setattr(knn, "ROWS_PER_BANK", 7003)
    vectors = make(np.random.default_rng(0)).astype(np.float32)
    bank, queries = vectors[:-150].astype(float), vectors[-150:].astype(float)
    truth = cosine_similarity(queries, bank)
    if metric == "euclidean":
        truth = -euclidean_distances(queries, bank, squared=True) / 2
    scores, rows = knn.nearest(*torch.from_numpy(vectors).split([len(bank), 150]), 5, metric)
    best, tolerance = -np.sort(-truth)[:, :5], 2e-6 if metric == "cosine" else 5e-5
    np.testing.assert_allclose(np.take_along_axis(truth, rows.numpy(), 1), best, atol=tolerance)
    np.testing.assert_allclose(scores, best, atol=tolerance)


def test_most_queries_need_no_second_pass():
    vectors = torch.from_numpy(scattered(np.random.default_rng(0))).float()
    bank = knn.Bank(vectors[200:], "euclidean")
    assert bank._shortlisted(vectors[:200] - bank.centre, 5, 42)[2].float().mean() > 0.9


def test_revisited_map_matches_the_authors_code():
    ranked = [[0, 7, 11, 10, 1, 4, 5, 3, 2, 6, 8, 9], [1, 8, 5, 6, 7, 11, 4, 10, 0, 9, 3, 2]]
    truth = [{"easy": [0, 2], "hard": [5], "junk": [3]}, {"easy": [1], "hard": [7], "junk": [0, 4]}]
    scores = score_revisited(np.array(ranked), truth, "medium")
    assert scores["map"] == pytest.approx(59.06746032)
    assert scores["precision_at_10"] == pytest.approx(100 * (3 / 8 + 2 / 5) / 2)
    # Without the easy and the junk, the hard ones come at ranks 5 and 3.
    assert score_revisited(np.array(ranked), truth, "hard")["map"] == pytest.approx(
        50 * (1 / 12 + 1 / 8)
    )


def test_map_by_label_matches_scikit_learn(run, photos, other_photos):
    scores = everlearn.evaluate(run, photos, other_photos, protocol="retrieval").retrieval["labels"]
    encoder = everlearn.load(run)
    similar = cosine_similarity(encoder.encode(other_photos), encoder.encode(photos))
    same = np.array(open_data(other_photos).labels)[:, None] == open_data(photos).labels
    expected = np.mean([average_precision_score(*pair) for pair in zip(same, similar, strict=True)])
    assert scores["map"] == pytest.approx(100 * expected, abs=0.05)
    top = np.take_along_axis(same, np.argsort(-similar)[:, :5], 1)
    assert scores["precision_at_5"] == pytest.approx(100 * top.mean(), abs=1)


class RunsCode:
    def __reduce__(self):
        return os.getcwd, ()


def test_the_revisited_layout(tmp_path, run):
    (tmp_path / "jpg").mkdir()
    images, _ = make_images(8, 1, seed=0)
    for name, pixels in enumerate([*images, np.hstack([images[6], *[images[1]] * 4])]):
        Image.fromarray(pixels).save(tmp_path / "jpg" / f"{name}.jpg", quality=100, subsampling=0)
    lists = {"bbx": np.array([0.0, 0, 24, 24]), "easy": [np.int64(6)], "hard": [], "junk": [0]}
    content = {"imlist": list("01234567"), "qimlist": ["8"], "gnd": [lists]}
    (file := tmp_path / "gnd_roxford5k.pkl").write_bytes(pickle.dumps(content, protocol=4))
    scores = everlearn.evaluate(run, tmp_path, protocol="revisited").retrieval
    assert (scores["easy"]["map"], scores["hard"]) == (100, {})
    whole = everlearn.evaluate(run, file, protocol="revisited", crop=False)
    assert whole.retrieval["easy"]["map"] < 50

    file.write_bytes(pickle.dumps(RunsCode()))
    with pytest.raises(EverlearnError, match="asks to run"):
        everlearn.evaluate(run, tmp_path, protocol="revisited")
