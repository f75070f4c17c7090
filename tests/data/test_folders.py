import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import everlearn
from everlearn import EverlearnError
from everlearn.data.columns import Columns
from everlearn.data.opening import open_data, open_queries, open_split


def make(root, names):
    for name in names.split() if isinstance(names, str) else names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(names[name] if isinstance(names, dict) else "")
    return root


def inside(root, paths):
    return [Path(path).relative_to(root).as_posix() for path in paths]


def labels(root, dataset):
    return dict(zip(inside(root, dataset.ids), dataset.labels, strict=True))


@pytest.mark.parametrize(
    "wanted",
    [
        {"Train/cat/1.png": "cat", "Train/dog/2.png": "dog", "TEST/cat/3.png": "cat"},
        {"train/cat/1.png": "cat", "test/3.png": None, "unlabeled/4.png": None, "5.png": None},
        {"train/1.png": None, "valid/2.png": None},
        {"pets/v1/train/cat/1.png": "cat", "pets/v1/val/dog/2.png": "dog"},
        {"seg_train/seg_train/sea/1.png": "sea", "test/test/2.png": None},
        {"train/images/cat/1.png": "cat"},
        {"pets/cat/1.png": "cat", "pets/dog/deep/2.png": "dog", "preview.png": None},
        {"images/1.png": None},
        {"cat/1.png": "cat"},
        {"cat/2026/1.png": "cat"},
        {"cat/1.png": "cat", "cat/2.png": "cat", "cat/old/3.png": "cat", "cat/new/4.png": "cat"},
        {"cat/1.png": "cat", "cat/old/3.png": "cat"},
        {"train/1.png": "train", "test/2.png": "test", "bus/3.png": "bus"},
        {"train/steam/1.png": "train", "bus/3.png": "bus"},
        {"1.0/a.png": "1", "007/b.png": "007", "1.5/c.png": "1.5", "cafe\u0301/d.png": "café"},
    ],
)
def test_the_real_classes(tmp_path, wanted):
    assert labels(tmp_path, open_data(make(tmp_path, list(wanted)))) == wanted


def test_a_score_takes_each_side_from_its_own_split(tmp_path):
    def sides(root, modality="image"):
        parts = (open_split(root, modality, Columns(), split) for split in ("train", "test"))
        return [inside(root, part.ids) for part in parts]

    root = make(tmp_path / "a", "train/x/1.png val/x/2.png test/3.png")
    assert open_data(root).metadata["split"].to_pylist() == ["test", "train", "val"]
    assert sides(root) == [["train/x/1.png"], ["val/x/2.png"]]
    assert sides(make(root, "test/x/4.png"))[1] == ["test/3.png", "test/x/4.png"]
    tables = dict.fromkeys(["train-00000-of-00001.csv", "test.csv"], "text,label\nhi,x\n")
    assert sides(make(tmp_path / "b", tables), "text") == [[f"{name}#0"] for name in tables]


def test_evaluate_on_one_root(tmp_path, photos, other_photos, model_folder):
    train = shutil.copytree(photos, tmp_path / "train")
    test = shutil.copytree(other_photos, tmp_path / "test")
    apart = everlearn.evaluate(model_folder("vit"), train, test)
    whole = everlearn.evaluate(model_folder("vit"), make(tmp_path, "tour.mp4"), tmp_path)
    assert (whole.train_count, whole.test_count, whole.accuracy) == (48, 24, apart.accuracy)
    assert inside(tmp_path, [item.path for item in whole.skipped]) == ["tour.mp4"]


@pytest.mark.parametrize(
    ("modality", "suffix"), [("image", "png"), ("audio", "wav"), ("text", "txt")]
)
def test_a_metadata_table_labels_the_files_beside_it(tmp_path, modality, suffix):
    a, b, c, gone = (f"data/{name}.{suffix}" for name in ("a", "b", "c", "gone"))
    rows = f"file_name,label,site\nb.{suffix},dog,x\ndata\\a.{suffix},cat,y\n{gone},cat,z\n"
    found = open_data(make(make(tmp_path, [a, b, c]), {"metadata.csv": rows}), modality)
    assert labels(tmp_path, found) == {b: "dog", a: "cat", gone: "cat", c: None}
    assert list(found.fetch(range(4))) == [tmp_path / name for name in (b, a, gone, c)]
    assert (found.metadata.to_pydict(), found.left_out) == ({"site": ["x", "y", "z", None]}, [])


def test_each_split_may_have_its_own_metadata_without_labels(tmp_path, monkeypatch):
    for split in ("train", "test"):
        row = json.dumps({"file_name": "cat/1.png", "caption": split * 2})
        make(tmp_path / split, {"cat/1.png": "", "metadata.jsonl": row})
    monkeypatch.chdir(tmp_path)
    found = open_data(".")
    assert (found.ids, found.labels) == (["test/cat/1.png", "train/cat/1.png"], ["cat", "cat"])
    assert found.metadata.to_pylist()[0] == {"caption": "testtest", "split": "test"}


@pytest.mark.parametrize("pattern", ["", "/*", "/**/*"])
def test_every_file_is_an_item_or_is_left_out(tmp_path, pattern):
    make(tmp_path, "a/1.png a/2.mp4 a/.hidden.mp4 __MACOSX/a/1.png notes.csv scans.zip")
    found = open_data(f"{tmp_path}{pattern}")
    assert inside(tmp_path, found.ids) == ["a/1.png"]
    reasons = {Path(file.path).name: file.reason for file in found.left_out}
    assert sorted(reasons) == ["2.mp4", "notes.csv", "scans.zip"]
    assert reasons["2.mp4"] == "a .mp4 file is not read as an image"


def test_files_that_are_left_out_stop_nothing(tmp_path, model_folder):
    data = make(tmp_path / "data", "clip.mp4")
    Image.new("RGB", (8, 8)).save(data / "1.png")
    result = everlearn.embed(model_folder("vit"), data, tmp_path / "out.npy")
    assert (result.count, [item.path for item in result.skipped]) == (1, [str(data / "clip.mp4")])
    assert len(everlearn.load(model_folder("vit")).encode(data)) == 1


def test_our_outputs_are_never_data(tmp_path, model_folder, run):
    make(tmp_path, {"t.csv": "text\nhello\n", ".new.0a1b.partial/x.csv": "text\ndraft\n"})
    shutil.copytree(run, tmp_path / "run")
    everlearn.export(run, tmp_path / "export")
    everlearn.index(model_folder("bert"), tmp_path, tmp_path / "index")
    for name in ("vectors.npy", "vectors.parquet"):
        everlearn.embed(model_folder("bert"), tmp_path, tmp_path / name)
    for pattern in ("", "/*", "/**/*"):
        found = open_data(f"{tmp_path}{pattern}", "text")
        assert (inside(tmp_path, found.ids), found.left_out) == (["t.csv#0"], [])
    with pytest.raises(EverlearnError, match="is an everlearn index, not data"):
        open_data(tmp_path / "index", "text")


def test_a_file_that_only_shares_our_name_hides_nothing(tmp_path):
    assert len(open_data(make(tmp_path, {"a/run.json": "{}", "a/1.png": ""}))) == 1


@pytest.mark.parametrize(
    "text",
    ["hello", "my card was declined", "why?", "debit and/or credit", "5* service", "word " * 999],
    ids=range(6),
)
def test_a_sentence_is_one_text_only_as_a_query(text):
    assert list(open_queries(text, "text").fetch([0])) == [text]
    with pytest.raises(EverlearnError, match="Nothing found"):
        open_data(text, "text")


@pytest.mark.parametrize(
    "path", ["tickets.cvs", "my tickets.csv", "data/new", "./my new data", "in/my data", "jan*"]
)
def test_a_mistyped_path_is_no_text(tmp_path, monkeypatch, path):
    monkeypatch.chdir(make(tmp_path, "in/x"))
    with pytest.raises(EverlearnError, match="Nothing found"):
        open_queries(path, "text")


def test_encode_and_classify_take_one_text(tmp_path, model_folder):
    encoder, texts = everlearn.load(model_folder("bert")), ["my card was declined", "hello there"]
    assert np.array_equal(encoder.encode(texts[1]), encoder.encode(texts[1:]))
    everlearn.index(model_folder("bert"), (texts, ["card", "greeting"]), tmp_path / "index")
    [prediction] = everlearn.classify(tmp_path / "index", texts[0]).predictions
    assert prediction.label == "card"
