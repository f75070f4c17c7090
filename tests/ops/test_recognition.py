from functools import partial

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from everlearn.ops import classifier, graph
from everlearn.ops.graph import Graph
from everlearn.ops.projection import unit
from everlearn.ops.recognition import Recogniser
from everlearn.ops.search import search
from everlearn.ops.selection import representatives

DIGITS, LABELS = load_digits(return_X_y=True)
ORDER = np.random.default_rng(0).permutation(len(DIGITS))
DIGITS, LABELS = unit(DIGITS[ORDER].astype(np.float32)), LABELS[ORDER]
PILE, TRUTH, ASKED, ANSWERS = DIGITS[:1200], LABELS[:1200], DIGITS[1200:], LABELS[1200:]


def recognise(pile, truth, rows, metric="cosine"):
    labels = np.full(len(pile), classifier.UNLABELLED)
    labels[rows] = truth[rows]
    fitted = Recogniser(pile, labels, metric, Graph.build(pile, metric, np.arange(len(pile))))
    near = search(pile, ASKED, classifier.NEIGHBOURS, metric, fitted.labelled)
    return fitted, fitted(ASKED, near, partial(search, pile, metric=metric, rows=fitted.known))


def first_of_each(count):
    return np.concatenate([np.flatnonzero(digit == TRUTH)[:count] for digit in range(10)])


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_unlabelled_items_help(metric):
    rows = first_of_each(2)
    alone = classifier.predict(PILE[rows], TRUTH[rows], ASKED, metric)
    helped = recognise(PILE, TRUTH, rows, metric)[1].classes
    assert np.mean(helped == ANSWERS) > np.mean(alone == ANSWERS) + 0.03


def test_smoothing_is_dropped_where_the_labels_show_harm():
    """Twins share a class, and the graph joins items at random."""
    rng = np.random.default_rng(0)
    pile = rng.normal(size=(600, 2)).astype(np.float32)
    pile[:400] = np.repeat(pile[:200], 2, axis=0)
    labels = np.r_[np.repeat(rng.integers(5, size=200), 2), np.full(200, -1)]
    joined = Graph(pile, "euclidean", np.arange(600), rng.integers(600, size=(600, 20)))
    assert Recogniser(pile, labels, "euclidean", joined).smoother is None


@pytest.mark.parametrize("each", [5, 120])
def test_confidence_and_false_alarms_are_calibrated(each):
    fitted, found = recognise(PILE, TRUTH, first_of_each(each))
    errors = found.confidences - (found.classes == ANSWERS)
    assert np.abs(np.bincount((10 * found.confidences).astype(int), errors)).sum() < 0.06 * 597
    for share in (0.05, 0.2):
        assert np.mean(found.novelties > fitted.threshold(share)) == pytest.approx(share, rel=0.5)


def test_an_unseen_kind_is_novel():
    is_kept = TRUTH != 6
    found = recognise(PILE[is_kept], np.where(TRUTH > 6, 6, TRUTH)[is_kept], np.arange(50))[1]
    assert roc_auc_score(ANSWERS == 6, found.novelties) > 0.97


@pytest.mark.parametrize("count", [1, 100])
def test_one_named_kind_does_not_claim_the_others(count):
    found = recognise(PILE, TRUTH, np.flatnonzero(TRUTH == 0)[:count])[1]
    assert found.confidences[ANSWERS != 0].max() < 0.9
    assert found.confidences[ANSWERS != 0].mean() < 0.3
    assert found.confidences[ANSWERS == 0].mean() > 0.7


def test_representatives_cover_what_is_not_covered():
    ones = np.ones(len(PILE), np.float32)
    chosen = representatives(PILE, 15, ones, 4 * ones)
    assert len(set(chosen)) == 15 and len(set(TRUTH[chosen])) == 10
    gaps = 1 - (PILE @ PILE[TRUTH != 4].T).max(1)
    assert TRUTH[representatives(PILE, 3, ones, gaps.clip(0))].tolist() == [4] * 3
    assert sorted(representatives(PILE[[0, 0, 0]], 3, ones[:3], 0 * ones[:3])) == [0, 1, 2]


def test_neighbours_are_exact_or_among_very_many_nearly_so(monkeypatch):
    truth, rows = NearestNeighbors().fit(DIGITS).kneighbors()[1], np.arange(len(DIGITS))
    assert np.mean(graph.all_neighbours(DIGITS, 5, "cosine", rows)[1] == truth) > 0.999
    monkeypatch.setattr(graph, "LARGEST_EXACT", 100)
    monkeypatch.setattr(graph, "CELL_SIZE", 300)
    assert np.mean(graph.all_neighbours(DIGITS, 5, "cosine", rows)[1] == truth) > 0.9
