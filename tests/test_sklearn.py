import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import cosines
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from tiny_models import make_texts

import everlearn
from everlearn.sklearn import Embedder

TEXTS, LABELS = make_texts(3, 20, seed=0)


def test_cross_validation_in_other_processes(model_folder):
    labels = np.repeat(range(3), 12)
    noise = np.random.default_rng(0).integers(60, size=(36, 24, 24, 3))
    images = (180 * np.eye(3)[labels, None, None] + noise).astype(np.uint8)
    pipeline = make_pipeline(Embedder(model_folder("vit")), LogisticRegression())
    assert cross_val_score(pipeline, images, labels, cv=2, n_jobs=2).mean() > 0.9


def test_it_learns_what_train_and_update_do(tmp_path, model_folder):
    later, model = make_texts(3, 10, seed=1)[0], model_folder("bert")
    run = everlearn.train(TEXTS, tmp_path / "run", backbone=model)
    embedder = Embedder(model).fit(TEXTS, LABELS)
    first = embedder.transform(later)
    assert cosines(first, everlearn.load(run).encode(later)).min() > 0.999
    everlearn.update(run, later)
    embedder = pickle.loads(pickle.dumps(embedder))
    np.testing.assert_array_equal(embedder.transform(later), first)
    assert (
        cosines(
            embedder.partial_fit(later).transform(later), everlearn.load(run).encode(later)
        ).min()
        > 0.999
    )
    np.testing.assert_allclose(embedder.fit(TEXTS).transform(later), first, atol=1e-5)
    with pytest.raises(NotFittedError):
        clone(embedder).transform(later)


@pytest.mark.parametrize("column", ["note", ["note"]], ids=str)
def test_a_column_of_a_frame(model_folder, column):
    frame = pd.DataFrame({"note": TEXTS, "price": 1.0}, index=range(100, 160))
    embedder = Embedder(model_folder("bert"))
    columns = make_column_transformer((embedder, column)).set_output(transform="pandas")
    table = columns.fit_transform(frame)
    assert table.index.equals(frame.index)
    np.testing.assert_allclose(table, embedder.fit_transform(np.array(TEXTS)[:, None]), atol=1e-5)
