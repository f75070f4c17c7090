import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import cosine_similarity, euclidean_distances
from sklearn.neighbors import KNeighborsClassifier

from everlearn.ops import classifier, search
from everlearn.ops.projection import unit

DIGITS, LABELS = load_digits(return_X_y=True)
DIGITS = DIGITS.astype(np.float32)


def test_with_few_labels_it_is_kernel_ridge_regression():
    known, labels, asked = DIGITS[:30], LABELS[:30], DIGITS[30:80]
    gamma = classifier.KERNEL_FALL / euclidean_distances(known, squared=True).mean()
    ridge = KernelRidge(alpha=classifier.RIDGE, kernel="rbf", gamma=gamma)
    expected = ridge.fit(known, np.eye(10)[labels]).predict(asked)
    scores = classifier.Classifier(known, labels, "euclidean")(asked).scores
    np.testing.assert_allclose(scores, expected / expected.clip(0).sum(1)[:, None], atol=1e-3)


@pytest.mark.parametrize("sizes", [[5] * 10, [100] * 10, [3, 100] * 5, [5] + [33] * 9], ids=str)
def test_it_is_no_worse_than_the_first_neighbour(sizes):
    ours, first = [], []
    for seed in range(20 if sum(sizes) < 100 else 3):
        asked, rest = np.split(np.random.default_rng(seed).permutation(len(DIGITS)), [250])
        known = np.concatenate([rest[LABELS[rest] == c][:n] for c, n in enumerate(sizes)])
        predicted = classifier.predict(DIGITS[known], LABELS[known], DIGITS[asked], "cosine")
        ours.append(np.mean(predicted == LABELS[asked]))
        nearest = KNeighborsClassifier(1, metric="cosine").fit(DIGITS[known], LABELS[known])
        first.append(nearest.score(DIGITS[asked], LABELS[asked]))
    assert np.mean(ours) >= np.mean(first)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_one_label_and_equal_vectors(metric):
    for known, labels in ((DIGITS[:1], [2]), (DIGITS[[0, 0, 0]], [1, 1, 1])):
        assert set(classifier.predict(known, np.array(labels), DIGITS[:9], metric)) == {labels[0]}


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize(("step", "batch"), [(1, 999), (3, 999), (1, 1)])
def test_search_among_some_rows_is_exact(metric, step, batch, monkeypatch):
    for name, value in (("ROWS_AT_ONCE", 100), ("LARGE_BATCH", batch), ("LARGE_BANK", 1)):
        monkeypatch.setattr(search, name, value)
    vectors = unit(DIGITS) if metric == "cosine" else DIGITS / 16
    rows, queries = np.arange(20, len(DIGITS), step), vectors[:20]
    truth = cosine_similarity(queries, vectors)
    if metric == "euclidean":
        truth = -euclidean_distances(queries, vectors, squared=True) / 2
    scores, found = search.search(vectors, queries, 5, metric, rows)
    np.testing.assert_allclose(scores, -np.sort(-truth[:, rows])[:, :5], atol=1e-4)
    np.testing.assert_allclose(np.take_along_axis(truth, found, 1), scores, atol=1e-4)
