import io
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import cosines, make_images, vectors_in, write_images
from PIL import Image
from pixel_encoder import pixel_encoder
from sklearn.linear_model import Ridge
from tiny_models import make_texts

import everlearn
from everlearn import EverlearnError, Index
from everlearn.indexing import mapping

LIKE = make_images(4, 100, seed=8)[0]


def test_the_map_is_ridge_regression_with_the_spread_restored(monkeypatch):
    monkeypatch.setattr(mapping, "PENALTIES", (0.1,))
    rng = np.random.default_rng(0)
    old = rng.normal(size=(300, 8)) + 2
    new = old @ rng.normal(size=(8, 5)) + rng.normal(size=(300, 5))
    fitted, quality = mapping.fit_map(old, new, "cosine")
    expected = Ridge(0.1 * float(np.square(old - old.mean(0)).sum() / 8)).fit(old, new)
    centred = expected.predict(old) - new.mean(0)
    stretched = centred * np.sqrt(new.var(0).sum() / centred.var(0).sum())
    np.testing.assert_allclose(fitted(old) - new.mean(0), stretched, atol=1e-3)
    assert quality.explained_variance > 0.7
    assert mapping.fit_map(old, rng.normal(size=(300, 5)), "cosine")[1].explained_variance < 0.05


def test_upgrade_and_rollback(tmp_path, run, photos):
    folder, index = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "index"
    everlearn.index(f"{run}@1", folder, index)
    before, true = vectors_in(index)[1], everlearn.load(run).encode(folder)
    shutil.rmtree(folder / "class0")
    (folder / "class0").mkdir()
    Image.new("RGB", (9, 9)).save(folder / "class0/000.png")  # another picture under an old name
    count = everlearn.cluster(index).count
    result = everlearn.upgrade(index, run, LIKE)
    assert (result.embedded, result.mapped) == (36, 12)
    assert len(Index(index).clusters()) == count
    _, after, is_mapped = vectors_in(index)
    assert is_mapped == [True] * 12 + [False] * 36
    assert cosines(after, true)[12:].min() > 0.9999
    assert (1 - cosines(after, true)[:12].mean()) < (1 - cosines(before, true)[:12].mean()) / 3

    everlearn.add(index, later := write_images(tmp_path / "recent", 1, 3, seed=2))
    shutil.rmtree(later)
    everlearn.remove(index, folder / "class3")
    everlearn.relabel(index, "fixed", folder / "class0")
    result = everlearn.rollback(index)
    assert (result.restored, result.mapped, result.model) == (36, 3, str(run / "versions/1"))
    restored = vectors_in(index)[1]
    np.testing.assert_allclose(restored[:36], before[:36], atol=1e-6)
    assert [item.label for item in everlearn.items(index).items[:12]] == ["fixed"] * 12
    assert len(list((index / "states").iterdir())) == 2


def test_a_failed_upgrade_changes_nothing(tmp_path, run, photos, model_folder):
    index = everlearn.index(f"{run}@1", LIKE[::8], tmp_path / "index").index
    files = sorted(index.rglob("[!.]*"))
    with pytest.raises(EverlearnError, match="at least 20"):
        everlearn.upgrade(index, run, LIKE[:5])
    with pytest.raises(EverlearnError, match="Upgrade with DATA"):
        everlearn.upgrade(index, run)
    with pytest.raises(EverlearnError, match="too unlike"):
        everlearn.upgrade(index, run, LIKE // 8)
    with pytest.raises(EverlearnError, match="already has"):
        everlearn.upgrade(index, f"{run}@1")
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
    assert vectors_in(index)[2] == [False, False, True, False, True, True]
    save(LIKE[:6])
    assert everlearn.add(index, tmp_path / "t.parquet").updated == 3
    assert not any(vectors_in(index)[2])


def test_texts_are_embedded_again_from_the_index(tmp_path, model_folder):
    texts = make_texts(4, 10, seed=0)[0]
    index = everlearn.index(model_folder("bert"), texts, tmp_path / "index")
    assert everlearn.upgrade(index, model_folder("t5")).mapped == 0
    assert everlearn.search(index, texts[3]).results[0].text == texts[3]


def test_a_bad_map_is_redone_and_errors_do_not_pile_up(tmp_path, run, model_folder):
    lost = make_images(4, 10, seed=3)[0]
    direct, winding = (everlearn.index(f"{run}@1", lost, tmp_path / name) for name in "ab")
    everlearn.upgrade(direct, run, LIKE)
    for model in (model_folder("vit"), model_folder("dinov2"), run):
        everlearn.upgrade(winding, model, LIKE[::10] // 8, force=True)
    assert cosines(vectors_in(winding)[1], vectors_in(direct)[1]).min() < 0.9999
    assert everlearn.upgrade(winding, run, LIKE).mapped == 40
    np.testing.assert_allclose(vectors_in(winding)[1], vectors_in(direct)[1], atol=1e-4)
    assert everlearn.rollback(winding).model == str(model_folder("dinov2"))
    assert everlearn.upgrade(winding, f"{run}@1").restored == 40
    assert not any(vectors_in(winding)[2])


def test_a_new_projection_needs_no_originals(tmp_path):
    lost = np.random.default_rng(0).integers(256, size=(30, 4, 4, 3), dtype=np.uint8)
    index = Index(everlearn.index(pixel_encoder(1), lost, tmp_path / "index"), pixel_encoder(1))
    result = index.upgrade(pixel_encoder(2))
    assert (result.projected, result.mapped) == (30, 0)
    assert min(match.score for match in index.search(lost, 1).results) > 0.999


def test_queries_are_answered_during_upgrades(tmp_path, run, photos):
    index = Index(everlearn.index(f"{run}@1", photos, tmp_path / "index"))
    query = photos / "class0/000.png"
    with ThreadPoolExecutor(1) as pool:
        moves = pool.submit(lambda: [everlearn.upgrade(index, f"{run}@{n}") for n in (2, 1, 2)])
        while not moves.done():
            assert index.search(query, 1).results[0].score == pytest.approx(1, abs=1e-3)
    assert moves.result()[-1].restored == 48


def test_a_map_from_too_few_items_is_refused():
    rng = np.random.default_rng(0)
    old = rng.normal(size=(900, 60)).astype(np.float32)
    new = old @ rng.normal(size=(60, 50)).astype(np.float32)
    mapping.check_enough(old[:500], new[:500], old[500:], 400)
    with pytest.raises(EverlearnError, match="40 items at hand are too few"):
        mapping.check_enough(old[:40], new[:40], old[500:], 400)
