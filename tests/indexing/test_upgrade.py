import io
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import cosines, make_images, write_images
from PIL import Image
from sklearn.linear_model import Ridge
from tiny_models import make_texts

import everlearn
from everlearn import EverlearnError
from everlearn.indexing import mapping
from everlearn.indexing.clusters import describe_clusters
from everlearn.indexing.folder import Index
from everlearn.indexing.store import vectors_of

LIKE = make_images(4, 100, seed=8)[0]


def held(index):
    items = Index.open(index).current.store.read(["id", "label", "mapped", "vector"]).sort_by("id")
    return items.drop_columns("vector").to_pydict(), vectors_of(items).numpy()


def test_the_map_is_ridge_regression_with_the_spread_restored(monkeypatch):
    monkeypatch.setattr(mapping, "PENALTIES", (0.1,))
    torch.manual_seed(0)
    old = torch.randn(300, 8) + 2
    new = old @ torch.randn(8, 5) + torch.randn(300, 5)
    fitted, quality = mapping.fit_map(old, new, "cosine")
    expected = Ridge(0.1 * float((old - old.mean(0)).square().sum() / 8)).fit(old, new)
    centred = expected.predict(old) - new.mean(0).numpy()
    stretched = centred * np.sqrt(new.numpy().var(0).sum() / centred.var(0).sum())
    np.testing.assert_allclose(fitted(old) - new.mean(0), stretched, atol=1e-3)
    assert quality.explained_variance > 0.7
    assert mapping.fit_map(old, torch.randn(300, 5), "cosine")[1].explained_variance < 0.05


def test_upgrade_and_rollback(tmp_path, run, photos):
    folder, index = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "index"
    everlearn.index(f"{run}@1", folder, index)
    before, true = held(index)[1], everlearn.load(run).encode(folder)
    shutil.rmtree(folder / "class0")
    (folder / "class0").mkdir()
    Image.new("RGB", (9, 9)).save(folder / "class0/000.png")  # another picture under an old name
    count = everlearn.cluster(index).count
    result = everlearn.upgrade(index, run, LIKE)
    assert (result.embedded, result.mapped) == (36, 12)
    assert len(describe_clusters(Index.open(index).current.store)) == count
    items, after = held(index)
    assert items["mapped"] == [True] * 12 + [False] * 36
    assert cosines(after, true)[12:].min() > 0.9999
    assert (1 - cosines(after, true)[:12].mean()) < (1 - cosines(before, true)[:12].mean()) / 3
    with pytest.raises(EverlearnError, match="already has"):
        everlearn.upgrade(index, run, LIKE)

    everlearn.add(index, later := write_images(tmp_path / "recent", 1, 3, seed=2))
    shutil.rmtree(later)
    everlearn.remove(index, folder / "class3")
    everlearn.relabel(index, "fixed", folder / "class0")
    assert len(Index.open(index).states[1].store) == 36
    result = everlearn.rollback(index)
    assert (result.restored, result.mapped, result.model) == (36, 3, str(run / "versions/1"))
    items, restored = held(index)
    np.testing.assert_allclose(restored[:36], before[:36], atol=1e-6)
    assert items["label"][:12] == ["fixed"] * 12
    assert len(list((index / "states").iterdir())) == 2


def test_a_failed_upgrade_changes_nothing(tmp_path, run, photos, model_folder):
    index = everlearn.index(f"{run}@1", photos, tmp_path / "index").index
    files = sorted(index.rglob("[!.]*"))
    with pytest.raises(EverlearnError, match="at least 20"):
        everlearn.upgrade(index, run, LIKE[:5])
    with pytest.raises(EverlearnError, match="holds image"):
        everlearn.upgrade(index, model_folder("bert"), LIKE)
    with pytest.raises(EverlearnError, match="nothing to undo"):
        everlearn.rollback(index)
    assert sorted(index.rglob("[!.]*")) == files


def test_a_tables_rows_are_embedded_again_only_if_unchanged(tmp_path, run):
    def save(images):
        files = [io.BytesIO() for _ in images]
        for file, pixels in zip(files, images, strict=True):
            Image.fromarray(pixels).save(file, "PNG")
        pq.write_table(pa.table({"image": [f.getvalue() for f in files]}), tmp_path / "t.parquet")

    save(LIKE[:6])
    index = everlearn.index(f"{run}@1", tmp_path / "t.parquet", tmp_path / "index")
    save(LIKE[[0, 1, 9, 3]])
    everlearn.upgrade(index, run, LIKE)
    assert held(index)[0]["mapped"] == [False, False, True, False, True, True]
    save(LIKE[:6])
    assert everlearn.add(index, tmp_path / "t.parquet").updated == 3
    assert not any(held(index)[0]["mapped"])


def test_texts_are_embedded_again_from_the_index(tmp_path, model_folder):
    texts = make_texts(4, 10, seed=0)[0]
    index = everlearn.index(model_folder("bert"), texts, tmp_path / "index")
    assert everlearn.upgrade(index, model_folder("t5"), texts).mapped == 0
    assert everlearn.search(index, texts[3]).results[0].text == texts[3]
