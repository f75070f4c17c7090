"""From a pile to a classifier: suggest, unknown, audit, filters and tables."""

import csv
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import run_command
from PIL import Image
from tiny_models import make_texts

import everlearn
from everlearn import EverlearnError, Index
from everlearn.ops.graph import Graph


def tinted(each, seed):
    """Noise in four colours, which even a tiny encoder tells apart."""
    kinds = np.repeat(range(4), each)
    colours = np.array([[160, 0, 0], [0, 160, 0], [0, 0, 160], [160, 160, 0]])[kinds, None, None]
    noise = np.random.default_rng(seed).integers(90, size=(len(kinds), 24, 24, 3))
    return (colours + noise).astype(np.uint8), kinds


IMAGES, KINDS = tinted(30, seed=5)
FORMULA = '=HYPERLINK("x")'


@pytest.fixture
def pile(tmp_path, run):
    return Index(everlearn.index(run, IMAGES, tmp_path / "pile"))


@pytest.fixture(scope="module")
def tickets(tmp_path_factory, model_folder):
    folder, texts = tmp_path_factory.mktemp("tickets"), make_texts(2, 3, seed=0)[0]
    table = {
        "id": ["007", "-5", "c", "d", "é", "f"],
        "text": [*texts[:5], texts[0]],
        "label": ["a", "a", FORMULA, "b", "b", "a"],
        "product": ["card", "loan", "card", "@x", None, "loan"],
        "the year": [2024, 2025, 2026, 2026, 2026, 2026],
        "date": pd.date_range("2025-12-30", periods=6).date,
    }
    pd.DataFrame(table).to_parquet(folder / "t.parquet")
    return everlearn.index(model_folder("bert"), folder / "t.parquet", folder / "index").index


def test_a_few_suggested_labels_classify_the_rest(pile, monkeypatch):
    kind_of = dict(zip((item.id for item in pile.items().items), KINDS, strict=True))
    chosen = [item.id for item in pile.suggest(6).items]
    monkeypatch.setattr(Graph, "build", None)  # neither labelling nor a new process rebuilds it
    for name in chosen:
        pile.relabel(str(kind_of[name]), name)
    assert everlearn.classify(pile, tinted(10, seed=6)).accuracy == 100
    rest = [item.id for item in pile.suggest(500).items]
    assert sorted(rest + chosen) == sorted(kind_of)
    (blank,) = pile.classify(np.zeros_like(IMAGES[:1])).predictions
    assert blank.unknown and blank.confidence < 0.5
    monkeypatch.undo()
    pile.remove(rest[:3])
    assert not list(pile.path.rglob("graph*"))
    assert len(pile.suggest(500).items) == len(rest) - 3
    with pytest.raises(EverlearnError, match="between 0 and 1"):
        pile.classify(IMAGES, false_alarms=5)
    with pytest.raises(EverlearnError, match="-n must be"):
        pile.suggest(0)


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_tiny_indexes(tmp_path, run, count):
    index = Index(everlearn.index(run, IMAGES[: count + 1], tmp_path / "index"))
    index.remove(index.items().items[0].id)
    suggested = index.suggest(5).items
    assert len(suggested) == count
    assert index.audit().suspect_labels == []
    for number, item in enumerate(suggested):
        index.relabel(f"kind {number}", item.id)
        far = index.classify(IMAGES[-1:]).predictions[0]
        assert 0 <= far.confidence < 0.9 and far.novelty > 0
        assert index.audit().suspect_labels == []


def test_audit_finds_what_was_planted(tmp_path, run):
    folder = tmp_path / "photos"
    for number, (pixels, kind) in enumerate(zip(IMAGES, KINDS, strict=True)):
        (folder / f"class{kind}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"class{kind}/{number}.png")
    noise = np.random.default_rng(0).integers(256, size=(12, 12, 3), dtype=np.uint8)
    picture = Image.fromarray(noise).resize((120, 120), Image.Resampling.BICUBIC)
    picture.save(folder / "class0/large.png")
    picture.resize((70, 70)).save(folder / "class0/small.jpg", quality=60)
    Image.new("RGB", (24, 24), "white").save(folder / "class1/blank.png")
    twin = shutil.copy(first := min((folder / "class2").iterdir()), folder / "class2/twin.png")
    wrong = min((folder / "class3").iterdir())
    index = everlearn.index(run, folder, tmp_path / "index")
    everlearn.relabel(index, "class1", wrong)
    found = everlearn.audit(index, out=tmp_path / "audit.parquet")
    groups = list(map(set, found.duplicates))
    assert {str(folder / "class0/large.png"), str(folder / "class0/small.jpg")} in groups
    assert any({str(first), str(twin)} <= group for group in groups)
    assert str(folder / "class1/blank.png") in [outlier.id for outlier in found.outliers]
    suspect = found.suspect_labels[0]
    assert (suspect.id, suspect.label, suspect.suggested) == (str(wrong), "class1", "class3")
    table = pd.read_parquet(tmp_path / "audit.parquet")
    assert set(table.finding) == {"duplicate", "outlier", "suspect_label"}
    assert "looks like class3" in run_command("audit", index.index).stdout


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("product = 'card' AND date >= '2026-01-01'", "c"),
        ("Product IS NULL OR id = '007' -- a comment", "007 é"),
        ("\"the year\" < '2026'", "007 -5"),
        ("product = 'loan'", "-5 f"),
        ("label LIKE '%\"x\"%'", "c"),
        ("label = 'none'", ""),
    ],
)
def test_where(tickets, where, ids):
    assert {item.id for item in everlearn.items(tickets, where=where).items} == set(ids.split())
    assert {m.id for m in everlearn.search(tickets, "w1", where=where).results} == set(ids.split())


@pytest.mark.parametrize(
    "where", ["prodct = 1", 'product = "card"', "", "label ==", "1); DELETE FROM items; --"]
)
def test_a_bad_condition_names_the_columns(tickets, where):
    with pytest.raises(EverlearnError, match=r"--where cannot be used.*product"):
        everlearn.items(tickets, where=where)
    assert len(Index(tickets)) == 6


def test_like_is_a_search_with_that_item(tickets):
    index = Index(tickets)
    own, *others = index.search(index.items("c").items[0].text).results
    assert own.id == "c"
    assert [m.id for m in index.search(like="c", k=3).results] == [m.id for m in others[:3]]
    with pytest.raises(EverlearnError, match="either a query"):
        index.search("w1", like="c")


def test_tables_join_and_stay_text(tmp_path, tickets):
    data = pd.read_parquet(source := tickets.with_name("t.parquet"))
    everlearn.classify(tickets, source, out=tmp_path / "p.parquet")
    joined = data.merge(pd.read_parquet(tmp_path / "p.parquet"), on="id")
    assert len(joined) == 6 and joined.label_x.equals(joined.label_y)
    everlearn.items(tickets, out=(out := tmp_path / "items.csv"))
    rows = {row["id"]: row for row in csv.DictReader(out.read_text("utf-8-sig").splitlines())}
    assert set(rows) == set(data.id)
    assert (rows["c"]["label"], rows["d"]["product"]) == (f"'{FORMULA}", "'@x")
    for path, problem in ((out, "already exists"), (tmp_path / "x.txt", "must end in")):
        with pytest.raises(EverlearnError, match=problem):
            everlearn.items(tickets, out=path)


@pytest.mark.parametrize("place", ["states", "states/*", "states/*/encoder", "states/*/[!e]*"])
def test_overwrite_spares_a_nested_file(tmp_path, run, place):
    index = everlearn.index(run, IMAGES[:9], tmp_path / "index").index
    everlearn.suggest(index)
    folders = [*index.glob(place), *index.glob("states/*/*")]
    (note := folders[0] / "notes.txt").write_text("mine")
    with pytest.raises(EverlearnError, match=r"notes\.txt"):
        everlearn.index(run, IMAGES[:3], index, overwrite=True)
    note.unlink()
    assert everlearn.index(run, IMAGES[:3], index, overwrite=True).total == 3


def test_prompts_and_truncation_follow_the_models_library(tmp_path, model_folder, float32):
    library = pytest.importorskip("sentence_transformers")
    steps, texts = library.sentence_transformer.modules, [*make_texts(2, 3, 0)[0], "w1 w2 " * 90]
    modules = [steps.Transformer(str(model_folder("bert"))), steps.Pooling(32)]
    prompts = {"query": "w8 w9 ", "document": "w10 "}
    (model := library.SentenceTransformer(modules=modules, prompts=prompts, device="cpu")).save(
        str(tmp_path / "model")
    )
    made = everlearn.index(tmp_path / "model", texts, tmp_path / "made", truncate=True)
    upgraded = everlearn.index(model_folder("t5"), texts, tmp_path / "upgraded", truncate=True)
    everlearn.upgrade(upgraded, tmp_path / "model")
    expected = model.similarity(model.encode_query("w3 w4"), model.encode_document(texts))[0]
    for index in (made, upgraded):
        scores = {m.text: m.score for m in everlearn.search(index, "w3 w4").results}
        assert [scores[text.strip()] for text in texts] == pytest.approx(
            expected.tolist(), abs=1e-4
        )
