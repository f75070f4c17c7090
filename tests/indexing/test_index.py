import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import command, make_images, write_images
from PIL import Image
from sklearn.metrics.pairwise import cosine_similarity
from tiny_models import items_for, make_texts

import everlearn
from everlearn import EverlearnError, Index
from everlearn.data.opening import open_data
from everlearn.encoders.encoder import Encoder
from everlearn.indexing import adding, approximate, embedding

HOSTILE = "x') OR ('1'='1 \\ \"%"


@pytest.fixture
def folder(tmp_path, photos):
    return shutil.copytree(photos, tmp_path / "my photos [é]")


@pytest.fixture
def index(tmp_path, run, folder):
    return everlearn.index(run, folder, tmp_path / "my index #1 é").index


def labels(index):
    return {item.id: item.label for item in everlearn.items(index).items}


def table(path, rows):
    path.write_text(
        "\n".join(["text\tlabel\tid"[: 13 if len(rows[0]) > 2 else 10], *map("\t".join, rows)])
    )
    return path


def test_search_is_exact_and_needs_only_the_index(tmp_path, run, folder, other_photos):
    model, encoder = shutil.copytree(run, tmp_path / "run"), everlearn.load(run)
    similar = cosine_similarity(encoder.encode(other_photos), encoder.encode(folder))
    everlearn.index(model, folder, tmp_path / "index")
    ids = open_data(folder).ids
    shutil.rmtree(model), shutil.rmtree(folder)
    results = everlearn.search(
        (tmp_path / "index").rename(tmp_path / "moved"), other_photos, 3
    ).results
    assert [r.score for r in results] == pytest.approx(-np.sort(-similar)[:, :3].ravel(), abs=1e-3)
    assert results[0].id == ids[similar[0].argmax()]
    assert results[0].label == Path(results[0].id).parent.name


@pytest.mark.parametrize(
    ("family", "modality"), [("dinov2", "image"), ("bert", "text"), ("whisper", "audio")]
)
@pytest.mark.parametrize("features", [None, "kl"])
def test_every_modality_and_boosted_encoders(tmp_path, model_folder, family, modality, features):
    model, items = shutil.copytree(model_folder(family), tmp_path / "model"), items_for(modality)
    if features:
        model = everlearn.boost(model, items, tmp_path / "boosted", features=features).encoder
    made = everlearn.index(model, (items, list("abcd")), tmp_path / "index")
    shutil.rmtree(tmp_path / "model")
    assert everlearn.search(made, [items[2]], k=99).results[0].label == "c"
    assert everlearn.classify(made, (items, list("abcd"))).accuracy == 100
    assert everlearn.add(made, items[::-1]).unchanged == 4


def test_adding_embeds_only_what_is_new_and_keeps_corrections(index, folder, monkeypatch):
    first, second, *_ = sorted(folder.rglob("*.png"))
    everlearn.relabel(index, HOSTILE, first)
    Image.new("RGB", (30, 30), "red").save(second)
    Image.new("RGB", (30, 30), "blue").save(folder / "new.png")
    (folder / "broken.png").write_text("no")
    prepared, real = [], Encoder.prepare
    monkeypatch.setattr(Encoder, "prepare", lambda e, i: prepared.append(i) or real(e, i))
    monkeypatch.chdir(folder / "class0")
    result = everlearn.add(index, "..")
    assert (result.added, result.updated, result.unchanged, result.total) == (2, 0, 47, 50)
    assert len(prepared) == 3
    assert [Path(item.path).name for item in result.skipped] == ["broken.png"]
    assert labels(index)[str(first)] == HOSTILE
    assert everlearn.search(index, second, 1).results[0].score == pytest.approx(1, abs=1e-3)
    assert everlearn.add(index, folder).count == 0


def test_a_touched_file_and_a_parent_folder_change_nothing(index, folder):
    before = labels(index)
    (folder / "class0/000.png").touch()
    assert everlearn.add(index, folder.parent).unchanged == 48
    assert labels(index) == before


def test_removing_by_id_and_by_folder(index, folder):
    with pytest.raises(EverlearnError, match="nothing was changed"):
        everlearn.remove(index, [folder / "class0", folder / "class"])
    with pytest.raises(EverlearnError, match="no item"):
        everlearn.remove(index, "")
    assert everlearn.remove(index, [folder / "class0", folder / "class1/012.png"]).total == 35
    assert "class0" not in labels(index).values()
    everlearn.remove(index, folder)
    assert everlearn.search(index, folder / "class1/012.png").results == []


def test_ids_stay_text_and_never_clash_in_silence(tmp_path, model_folder):
    rows = [("w1 w2", "007", HOSTILE), ("w3", "NA", "b"), ("w3", "NA", "b")]
    made = everlearn.index(model_folder("bert"), table(tmp_path / "a.tsv", rows), tmp_path / "i")
    assert labels(made) == {HOSTILE: "007", "b": "NA"}
    assert everlearn.search(made, "w3", 1).results[0].text == "w3"
    with pytest.raises(EverlearnError, match="--replace"):
        everlearn.add(made, table(tmp_path / "b.tsv", [("w4", "x", "b")]))
    with pytest.raises(EverlearnError, match="to different items"):
        everlearn.add(made, table(tmp_path / "c.tsv", [("w4", "x", "c"), ("w5", "x", "c")]))
    assert everlearn.add(made, tmp_path / "b.tsv", replace=True).updated == 1
    everlearn.add(made, table(tmp_path / "inbox.tsv", [("w6", "old")]))
    everlearn.add(made, table(tmp_path / "inbox.tsv", [("w7", "new")]))
    everlearn.remove(made, HOSTILE)
    assert sorted(labels(made).values()) == ["new", "old", "x"]


def test_vectors_of_another_encoder_are_refused(tmp_path, index, run, other_photos):
    stale = everlearn.embed(f"{run}@1", other_photos, tmp_path / "stale.parquet").out
    with pytest.raises(EverlearnError, match="cannot be compared"):
        everlearn.add(index, stale)
    with pytest.raises(EverlearnError, match="cannot be compared"):
        everlearn.add(index, other_photos, model=f"{run}@1")
    fresh = everlearn.embed(run, other_photos, tmp_path / "fresh.parquet").out
    assert [everlearn.add(index, fresh).added for _ in range(2)] == [24, 0]
    everlearn.relabel(index, "mine", other_photos / "class0")
    again = everlearn.add(index, other_photos)
    assert (again.total, again.embedded) == (72, 0)
    assert list(labels(index).values()).count("mine") == 6
    lists = [
        everlearn.embed(run, make_images(4, 1, n)[0], tmp_path / f"{n}.parquet") for n in (1, 2)
    ]
    everlearn.add(index, lists[0].out)
    with pytest.raises(EverlearnError, match="another item as"):
        everlearn.add(index, lists[1].out)
    assert everlearn.add(index, lists[1].out, replace=True).updated == 4


def test_a_table_of_labels_corrects_an_indexed_folder(tmp_path, index, folder):
    (listing := tmp_path / "notes" / "labels.csv").parent.mkdir()
    for label in ("first", "second"):
        listing.write_text(f"image,label\n../{folder.name}/class0/000.png,{label}\n", "utf-8")
        assert everlearn.add(index, listing).total == 48
        assert labels(index)[str(folder / "class0/000.png")] == label


def test_a_module_is_passed_again(tmp_path, photos):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 4, 4), torch.nn.Flatten())
    encoder = everlearn.load(network, preprocessing={"size": 16})
    made = everlearn.index(encoder, photos, tmp_path / "index")
    with pytest.raises(EverlearnError, match="model="):
        everlearn.search(made, photos)
    assert len(everlearn.search(made, photos, 2, model=encoder).results) == 96


def test_classify_agrees_with_evaluate_and_learns_a_class_from_two_examples(
    index, run, photos, other_photos
):
    result = everlearn.classify(index, other_photos)
    assert result.accuracy == everlearn.evaluate(run, photos, other_photos).accuracy
    dark = make_images(1, 3, seed=5)[0] // 8
    everlearn.add(index, (dark[:2], ["night"] * 2))
    assert everlearn.classify(index, dark[2]).predictions[0].label == "night"


def test_an_interrupted_add_keeps_what_it_wrote(index, other_photos, monkeypatch):
    real = adding.Addition.put

    def put_once(*arguments, **options):
        real(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(embedding, "ROWS_AT_ONCE", 1)
        patch.setattr(type(Index(index).encoder.inputs), "chunk_size", 10)
        patch.setattr(adding.Addition, "put", put_once)
        everlearn.add(index, other_photos)
    result = everlearn.add(index, other_photos)
    assert (result.unchanged, result.added, len(labels(index))) == (10, 14, 72)


def test_writers_at_once_lose_nothing(tmp_path, index, other_photos):
    third = write_images(tmp_path / "third", 2, 5, seed=7)
    with (
        subprocess.Popen(command("add", index, other_photos)) as other,
        ThreadPoolExecutor() as pool,
    ):
        while other.poll() is None:
            list(pool.map(everlearn.add, [index] * 2, [third] * 2))
    assert other.returncode == 0
    assert len(labels(index)) == 48 + 24 + 10


def test_a_large_index_is_searched_approximately(tmp_path, model_folder, monkeypatch):
    monkeypatch.setattr(approximate, "APPROXIMATE_FROM", 500)
    texts, classes = make_texts(8, 90, seed=0)
    made = everlearn.index(model_folder("bert"), (texts[:400], classes[:400]), tmp_path / "index")
    assert not Index(made).store.states()[0].partitions
    everlearn.add(made, (texts[400:], classes[400:]))
    assert Index(made).store.states()[0].partitions
    everlearn.add(made, ["w59 w59 w0"])
    queries = ["w59 w59 w0", *texts[:5]]
    near, exact = (everlearn.search(made, queries, 5, exact=e).results for e in (False, True))
    assert [r.score for r in near] == pytest.approx([r.score for r in exact], abs=1e-4)
    assert near[0].text == queries[0]
    everlearn.remove(made, near[5].id)
    assert everlearn.search(made, texts[0], 1).results[0].id != near[5].id
    assert (~Index(made).store.states()[0].partitions.codes.any(1)).sum() == 1


def test_naming_clusters_labels_a_collection(tmp_path, run):
    shades = np.repeat([20, 130, 240], [30, 20, 10])[:, None, None, None]
    images = (shades + np.random.default_rng(0).integers(8, size=(60, 16, 16, 3))).astype(np.uint8)
    made = everlearn.index(run, (images, ["mine"] + [None] * 59), tmp_path / "index")
    with pytest.raises(EverlearnError, match="no clusters yet"):
        everlearn.relabel(made, "dark", cluster=1)
    result = everlearn.cluster(made)
    assert (result.suggested_count, [c.size for c in result.clusters]) == (3, [30, 20, 10])
    for number, name in [(1, "wrong"), (1, "dark"), (2, "grey"), (3, "light")]:
        everlearn.relabel(made, name, cluster=number)
    groups = everlearn.cluster(made, count=3).clusters
    assert [c.labels for c in groups] == [{"dark": 29, "mine": 1}, {"grey": 20}, {"light": 10}]
    assert {member.label for member in groups[1].typical} == {"grey"}


def test_naming_a_new_cluster_overwrites_nothing_and_a_stale_one_is_refused(tmp_path, run):
    index = Index(everlearn.index(run, make_images(4, 8, seed=0)[0], tmp_path / "index"))
    shown = index.cluster(count=4).clusters
    for group in shown[:3]:
        index.relabel(f"kind {group.number}", cluster=group.number, grouping=group.grouping)
    before = labels(index)
    index.cluster(count=2)
    with pytest.raises(EverlearnError, match="made anew"):
        index.relabel("late", cluster=1, grouping=shown[0].grouping)
    with pytest.raises(EverlearnError, match="only spaces"):
        index.relabel(" ", cluster=1)
    assert sum(index.relabel("rest", cluster=n).count for n in (1, 2)) == shown[3].size
    assert labels(index) == {name: label or "rest" for name, label in before.items()}
    named = labels(index)
    index.relabel("all", cluster=1, replace=True)
    assert {item.label for item in index.items(cluster=1).items} == {"all"}
    index.undo()
    assert labels(index) == named
    for _ in index.history():
        index.undo()
    assert set(labels(index).values()) == {None}
    with pytest.raises(EverlearnError, match="No labelling"):
        index.undo()


def test_one_text_is_classified_and_a_mistyped_path_is_not(tmp_path, model_folder):
    made = everlearn.index(model_folder("bert"), (["w1 w2", "w8 w9"], ["a", "b"]), tmp_path / "i")
    assert [p.label for p in everlearn.classify(made, "w8 w9").predictions] == ["b"]
    with pytest.raises(EverlearnError, match="Nothing found"):
        everlearn.classify(made, "tickets.csv")


@pytest.mark.parametrize("name", [".notes", ".git/HEAD", "notes.txt"])
def test_overwriting_deletes_nothing_foreign(index, run, other_photos, name):
    (index / name).parent.mkdir(exist_ok=True)
    (index / name).write_text("mine")
    with pytest.raises(EverlearnError, match="would delete"):
        everlearn.index(run, other_photos, index, overwrite=True)
    assert ((index / name).read_text(), len(Index(index))) == ("mine", 48)


def test_an_open_index_sees_itself_overwritten(index, run, other_photos):
    (opened := Index(index)).search(other_photos)
    everlearn.index(f"{run}@1", other_photos, index, overwrite=True)
    query = other_photos / "class0/000.png"
    assert opened.search(query).results[0].id == str(query)


def test_edits_import_no_torch(index, folder):
    script = f"""if True:
        import sys, everlearn
        index, folder = {str(index)!r}, {str(folder / "class0")!r}
        everlearn.relabel(index, "x", folder), everlearn.undo(index)
        everlearn.remove(index, folder)
        assert len(everlearn.items(index).items) == 36 and "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)
