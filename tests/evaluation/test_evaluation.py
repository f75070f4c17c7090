import numpy as np
import pytest
import torch
from helpers import make_images
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import everlearn
from everlearn.evaluation import continual
from everlearn.evaluation.health import measure_health
from everlearn.evaluation.linear import PRIOR_VARIANCE
from everlearn.evaluation.probes import Probe
from everlearn.ops import knn
from everlearn.settings import Vote


@pytest.fixture(scope="module")
def digits():
    x, y = load_digits(return_X_y=True)
    x[:, 1:] += np.random.default_rng(0).normal(0, 6, x[:, 1:].shape)  # column 0 is constant
    return x[:1200], 3 * y[:1200] + 2, x[1200:]  # gaps between the class numbers


def predicted(probe, train, labels, test):
    return probe.predict(torch.tensor(train).float(), labels, torch.tensor(test).float())


@pytest.mark.parametrize(
    ("vote", "weights"),
    [
        (Vote(), "uniform"),
        (Vote(k=4, metric="euclidean"), "uniform"),
        (Vote(temperature=0.07), lambda distances: np.exp((1 - distances) / 0.07)),
    ],
)
def test_knn_equals_scikit_learn(digits, vote, weights, monkeypatch):
    monkeypatch.setattr(knn, "ROWS_PER_BANK", 170)
    peer = KNeighborsClassifier(vote.k, weights=weights, metric=vote.metric).fit(*digits[:2])
    assert np.array_equal(predicted(Probe("knn", vote), *digits), peer.predict(digits[2]))


def test_k_may_exceed_the_bank():
    assert (
        predicted(Probe("knn", Vote()), np.eye(3), np.array([4, 1, 4]), np.eye(3)).tolist()
        == [4] * 3
    )


def test_the_linear_probe_equals_scikit_learn(digits):
    peer = make_pipeline(StandardScaler(), LogisticRegression(C=PRIOR_VARIANCE, tol=1e-8))
    expected = peer.fit(*digits[:2]).predict(digits[2])
    assert np.mean(predicted(Probe("linear", Vote()), *digits) == expected) > 0.99


def test_summaries_of_a_matrix_worked_on_paper():
    matrix = [[50, 30, 20], [60, 70, 35], [40, 65, 75]]
    assert continual.average_accuracy(matrix) == 60
    assert continual.forgetting(matrix) == (20 + 5) / 2
    assert continual.forward_transfer(matrix, [9, 10, 11]) == (20 + 24) / 2
    assert continual.forgetting(matrix[:1]) is None


def test_health():
    five_directions = measure_health(torch.cat([torch.eye(9)[:5], -torch.eye(9)[:5]]).repeat(4, 1))
    assert (five_directions.effective_rank, five_directions.spread) == pytest.approx((5, 1))
    assert not five_directions.collapsed
    assert measure_health(torch.ones(50, 9)).collapsed
    assert measure_health(torch.zeros(50, 9)).collapsed


def test_evaluate_equals_scikit_learn_on_the_encoders_vectors(run):
    (train, labels), (test, truth) = make_images(4, 15, seed=5), make_images(5, 8, seed=6)
    names = np.array(["ant", "10", "2", "zebra", "unseen"])
    encoder = everlearn.load(run)
    peer = KNeighborsClassifier(5, metric="cosine", weights=lambda d: np.exp(-d / 0.1))
    expected = peer.fit(encoder.encode(train), labels).score(encoder.encode(test), truth)
    result = everlearn.evaluate(
        run, (train, names[labels]), (test, names[truth]), k=5, temperature=0.1
    )
    assert result.accuracy == pytest.approx(100 * expected)
    assert result.protocol == "knn"


def test_shots_and_label_free_measures(run, photos):
    assert everlearn.evaluate(run, photos, photos, shots=2).train_count == 8
    result = everlearn.evaluate(run, make_images(4, 8, seed=0)[0])
    assert (result.accuracy, result.collapsed) == (None, False)
    assert result.effective_rank > 2


def test_unusable_labels_are_explained(run, photos):
    pixels, labels = make_images(2, 2, seed=0)
    with pytest.raises(everlearn.EverlearnError, match="has no labels"):
        everlearn.evaluate(run, pixels, photos)
    with pytest.raises(everlearn.EverlearnError, match="share no label"):
        everlearn.evaluate(run, (pixels, labels), photos)
