"""What makes an item the same item, and what removing one leaves."""

import shutil
from datetime import date

import pandas as pd
import pytest
from helpers import vectors_in

import everlearn
from everlearn import EverlearnError, Index


@pytest.fixture
def folder(tmp_path, photos):
    return shutil.copytree(photos, tmp_path / "lib" / "photos")


@pytest.fixture
def index(tmp_path, run, folder):
    return Index(everlearn.index(f"{run}@1", folder, tmp_path / "index"))


@pytest.fixture
def texts(tmp_path, model_folder):
    return lambda data, **options: Index(
        everlearn.index(model_folder("bert"), data, tmp_path / "texts", **options)
    )


def csv(path, *lines):
    path.write_text("\n".join(lines))
    return path


def labels(index):
    return [item.label for item in index.items().items]


def stored_bytes(index):
    return b"".join(file.read_bytes() for file in index.path.rglob("*") if file.is_file())


def test_a_renamed_folder_keeps_its_items(index, folder):
    index.relabel("mine", folder / "class0/000.png")
    before, renamed = labels(index), folder.rename(folder.with_name("pictures"))
    results = [index.add(renamed.parent) for _ in range(2)]
    assert [(r.updated, r.embedded, r.total) for r in results] == [(48, 0, 48), (0, 0, 48)]
    assert labels(index) == before
    assert [item.id for item in index.items().items] == sorted(map(str, renamed.rglob("*.png")))


def test_originals_that_come_back_change_no_label(tmp_path, index, folder, run):
    index.relabel("mine", folder / "class0")
    before, away = labels(index), folder.parent.rename(tmp_path / "away")
    assert index.upgrade(run, away).mapped == 48
    away.rename(folder.parent)
    assert [index.add(folder.parent).embedded for _ in range(2)] == [48, 0]
    assert labels(index) == before
    index.add(folder, replace=True)
    assert "mine" not in labels(index)
    index.undo()
    assert labels(index) == before


def test_another_picture_under_an_old_name_is_another_item(index, folder, other_photos):
    shutil.copy(other_photos / "class0/000.png", file := folder / "new.png")
    index.add(folder), index.relabel("first", file)
    shutil.copy(other_photos / "class1/006.png", file)
    assert index.add(folder).total == 50
    old = index.search(other_photos / "class0/000.png").results[0]
    assert (old.id, old.label, old.score) == (f"{file}~1", "first", pytest.approx(1, abs=1e-3))
    assert index.items(file).items[0].label is None


def test_copies_are_listed_and_embedded_once_and_outlive_each_other(tmp_path, index, folder):
    index.relabel("mine", folder / "class0/000.png")
    copy = shutil.copytree(folder, tmp_path / "copy")
    result = index.add(copy)
    assert (result.added, result.embedded) == (48, 0)
    shutil.rmtree(folder)
    assert index.add(copy).total == 48
    assert index.items(copy / "class0/000.png").items[0].label == "mine"


def test_removing_a_folder_takes_files_that_a_table_brought(tmp_path, run, folder):
    files = sorted(folder.rglob("*.png"))[:4]
    listing = csv(tmp_path / "t.csv", "id,path", *(f"n{n},{f}" for n, f in enumerate(files[:3])))
    index = Index(everlearn.index(run, listing, tmp_path / "index"))
    assert index.add(files).added == 1
    assert index.remove(folder).count == 4


def test_rows_are_known_by_content_under_any_order_name_or_format(tmp_path, texts):
    table = csv(tmp_path / "a.csv", "text,n", "w1,1", "w2,2", "w1,3", "w3,4")
    (index := texts(table)).relabel("third", f"{table}#2")
    result = index.add(csv(table, "text,n", "w4,5", "w1,3", "w2,2", "w1,1"))
    assert (result.added, result.embedded, result.total) == (1, 1, 5)
    assert index.items(f"{table}#1").items[0].label == "third"
    pd.read_csv(table)[::-1].to_parquet(export := tmp_path / "b.parquet", index=False)
    assert index.add(export).total == 5
    (third,) = (item for item in index.items().items if item.label)
    assert (third.id, third.metadata) == (f"{export}#2", {"n": 3})


def test_a_text_repeated_in_another_months_table_is_another_row(tmp_path, texts):
    index = texts(csv(tmp_path / "jan.csv", "text,day", "w1,jan", "w2,jan", "w3,jan"))
    result = index.add(csv(tmp_path / "feb.csv", "text,day", "w1,feb", "w4,feb"))
    assert (result.added, result.embedded) == (2, 1)


def test_an_edit_under_the_users_id_keeps_their_label(tmp_path, texts):
    header, options = "ticket,text,label", {"id_column": "ticket"}
    index = texts(csv(tmp_path / "a.csv", header, "1,w1 secret,a", "2,w2,b", "3,w3,c"), **options)
    index.relabel("mine", "1")
    index.add(csv(tmp_path / "b.csv", header, "1,w9,x", "2,w2,y", "3,w3,c"), **options)
    held = [(item.id, item.text, item.label) for item in index.items().items]
    assert held == [("1", "w9", "mine"), ("2", "w2", "y"), ("3", "w3", "c")]
    assert b"w1 secret" not in stored_bytes(index)
    with pytest.raises(EverlearnError, match="--replace"):
        index.add(csv(tmp_path / "c.csv", header, "1,w5,a", "2,w6,a"), **options)


def test_metadata_keeps_its_types_through_upgrade_and_rollback(texts, model_folder):
    columns = {"day": [date(2026, 1, 2)] * 2, "cost": [1.5, None], "is_open": [True, False]}
    index = texts(pd.DataFrame({"text": ["w1", "w2"], **columns}))
    index.upgrade(model_folder("t5")), index.rollback()
    expected = {"day": "2026-01-02", "cost": 1.5, "is_open": True}
    assert index.search("w1").results[0].metadata == expected


def test_a_removed_item_is_in_no_file(tmp_path, texts, model_folder):
    rows = [f"id-{n:03},w{n % 50} w{n // 50} text-{n:03},note-{n:03}" for n in range(300)]
    index = texts(csv(tmp_path / "a.csv", "id,text,note", *rows))
    index.relabel("label-150", "id-150"), index.relabel("other", "id-150")
    traces = [b"id-150", b"text-150", b"note-150", b"label-150"]
    traces.append(vectors_in(index)[1][150].tobytes())
    index.upgrade(model_folder("t5"))
    traces.append(vectors_in(index)[1][150].tobytes())
    assert all(trace in stored_bytes(index) for trace in traces)
    index.remove("id-150")
    assert not any(trace in stored_bytes(index) for trace in traces)
    assert index.history() == []


def test_removed_rows_give_their_space_back(index, folder):
    def size():
        return sum(file.stat().st_size for file in index.path.glob("states/*/*/values"))

    before = size()
    index.remove([folder / "class0", folder / "class1"])
    assert size() == before / 2
    assert index.search(file := folder / "class2/024.png").results[0].id == str(file)
