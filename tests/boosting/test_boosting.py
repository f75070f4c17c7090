import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import torch.nn.functional as F
from helpers import cosines, make_images, run_command
from safetensors.torch import load_file, save_file
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize
from tiny_models import items_for, make_texts
from torch import nn

import everlearn
from everlearn import EverlearnError
from everlearn.boosting.adapt import ViewedFeatures
from everlearn.boosting.boost import paper_pca
from everlearn.boosting.closed_form import SHAPES
from everlearn.boosting.selection import Design, Selection
from everlearn.encoders.encoder import Encoder
from everlearn.modalities.image import ImageModality
from everlearn.ops.graph import cosine_neighbours

TRAIN, TEST = make_texts(6, 40, seed=0), make_texts(6, 20, seed=1)


@pytest.mark.parametrize("family", ["dinov2", "bert", "wav2vec2", "whisper"])
def test_a_vector_is_the_same_alone_batched_and_reordered(model_folder, tmp_path, family):
    items = items_for(everlearn.load(model_folder(family)).modality, 5)
    encoder = everlearn.load(
        everlearn.boost(model_folder(family), items, tmp_path / "e", features="paper")
    )
    together = encoder.encode(items)
    assert (
        cosines(together, np.concatenate([encoder.encode([item]) for item in items])).min() > 0.999
    )
    assert cosines(together, encoder.encode(items[::-1])[::-1]).min() > 0.999
    assert cosines(together, np.roll(together, 1, axis=0)).max() < 0.999


def test_a_new_process_gives_the_same_vectors(model_folder, tmp_path):
    boosted = everlearn.boost(model_folder("bert"), TRAIN, tmp_path / "e", features="kl+simclr")
    (tmp_path / "texts.csv").write_text("\n".join(["text", *TEST[0][:9]]))
    done = run_command(
        "embed", boosted.encoder, tmp_path / "texts.csv", "--out", tmp_path / "v.npy", "--json"
    )
    assert json.loads(done.stdout)["count"] == 9
    assert (
        cosines(np.load(tmp_path / "v.npy"), everlearn.load(boosted).encode(TEST[0])[:9]).min()
        > 0.999
    )
    assert {path.name for path in boosted.encoder.iterdir()} == {
        "boosted.json",
        "state.safetensors",
        "projection.safetensors",
    }


def test_plain_is_the_papers_protocol(model_folder, tmp_path):
    encoder = everlearn.load(model_folder("bert"))
    train, test = (normalize(encoder.encode(texts)) for texts, _ in (TRAIN, TEST))
    expected = KNeighborsClassifier(20).fit(train, TRAIN[1]).score(test, TEST[1])
    plain = everlearn.boost(encoder, TRAIN, tmp_path / "e", features="plain")
    assert everlearn.evaluate(plain, TRAIN, TEST, protocol="knn").accuracy == pytest.approx(
        100 * expected, abs=1
    )


@pytest.mark.parametrize("shape", [(200, 30), (30, 200)])
def test_pca_equals_scikit_learn(shape):
    vectors = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.linspace(
        1, 4, shape[1]
    )
    ours, theirs = (
        paper_pca(vectors.numpy(), 8)(vectors.numpy()),
        PCA(8, svd_solver="full").fit_transform(vectors),
    )
    np.testing.assert_allclose(np.abs(ours), np.abs(theirs), atol=0.03)
    assert paper_pca(vectors.numpy(), 30) is None


def test_leaving_one_out_among_duplicates():
    rows = cosine_neighbours(np.ones((9, 2), np.float32), 3)[1]
    assert rows.shape == (9, 3)
    assert not (rows == np.arange(9)[:, None]).any()


def search_among(signals, costly_signal=0.0):
    """Blocks that hold as much of the label as `signals` say. A view has other noise."""
    generator, labels = torch.Generator().manual_seed(0), np.arange(400) % 8
    strengths = signals | {"simclr": costly_signal}
    noise = {name: torch.randn(2, 400, 16, generator=generator) for name in strengths}

    def search(names, rows):
        blocks = [
            F.normalize(strengths[n] * torch.eye(8, 16)[labels] + noise[n], dim=2) for n in names
        ]
        features, views = torch.cat(blocks, 2)[:, rows]
        part = ViewedFeatures(np.array(rows), features, views, torch.arange(len(rows)), [])
        return Selection(part, dict.fromkeys(names, 16), labels[rows], SHAPES["image"])

    whole, poolings = search(signals, list(range(400))), [n for n in signals if n != "kl"]
    return whole.choose(
        Design(("embedding",)), poolings, {"simclr": 12}, search, 6000
    ), whole.account


def test_auto_keeps_what_helps_and_drops_what_does_not():
    design, account = search_among({"embedding": 2, "mean@1": 0, "mean@2": 2, "kl": 0})
    assert set(design.blocks) == {"embedding", "mean@2"}
    tried = account["+ simclr"]
    assert (tried.passes, tried.items, tried.kept) == (13, 250, False)
    assert search_among({"embedding": 1, "kl": 2.5}, costly_signal=9)[0].blocks[-1] == "simclr"
    assert "kl" in search_among({"embedding": 2, "kl": 2})[0].blocks


def test_auto_falls_back_to_plain():
    assert search_among({"embedding": 30, "mean@1": 30, "kl": 1})[0] is None


def test_auto_end_to_end(model_folder, tmp_path):
    auto = everlearn.boost(model_folder("bert"), TRAIN, tmp_path / "auto")
    assert {"plain", "+ kl", "+ simclr", "mean, alone"} <= {c.name for c in auto.candidates}
    plain = everlearn.evaluate(model_folder("bert"), TRAIN, TEST, protocol="knn").accuracy
    assert everlearn.evaluate(auto, TRAIN, TEST, protocol="knn").accuracy > plain + 10
    assert everlearn.evaluate(auto, TRAIN, TEST, shots=5).train_count == 30


@pytest.mark.parametrize("data", [TRAIN[0], (TRAIN[0], np.arange(240))], ids=["none", "unique"])
def test_without_useful_labels_the_recipe_is_fixed(model_folder, tmp_path, data):
    result = everlearn.boost(model_folder("bert"), data, tmp_path / "e")
    assert (result.candidates, result.passes) == ([], 1)


def test_boosting_a_run_pins_its_version(run, tmp_path, photos):
    copy = shutil.copytree(run, tmp_path / "run")
    boosted = everlearn.boost(copy, photos, tmp_path / "e", features="kl")
    before = everlearn.load(boosted).encode(photos)
    everlearn.update(copy, photos)
    assert np.array_equal(everlearn.load(boosted).encode(photos), before)
    copy.rename(tmp_path / "moved")
    with pytest.raises(EverlearnError, match="not at hand"):
        everlearn.load(boosted)
    assert np.array_equal(
        everlearn.load(boosted, backbone=tmp_path / "moved@2").encode(photos), before
    )


def test_changed_weights_are_refused(model_folder, tmp_path):
    model = shutil.copytree(model_folder("bert"), tmp_path / "model")
    boosted = everlearn.boost(model, TRAIN, tmp_path / "e", features="kl")
    weights = load_file(model / "model.safetensors")
    weights["embeddings.LayerNorm.bias"] = weights["embeddings.LayerNorm.bias"] + 0.01
    save_file(weights, model / "model.safetensors")
    with pytest.raises(EverlearnError, match="other weights"):
        everlearn.load(boosted)


def test_any_module_with_a_named_layer(tmp_path):
    pixels, _ = make_images(4, 3, seed=0)
    module = nn.Sequential(nn.Conv2d(3, 4, 32, 32), nn.Flatten(), nn.Linear(196, 20), nn.GELU())
    boosted = everlearn.boost(module, pixels, tmp_path / "e", features="kl", layer="2")
    assert everlearn.load(boosted, backbone=module).encode(pixels).shape == (12, 100)
    with pytest.raises(EverlearnError, match="is a GELU"):
        everlearn.boost(module, pixels, tmp_path / "f", layer="3")
    mixing = module.append(nn.Softmax(dim=0))
    with pytest.raises(EverlearnError, match="depend on the rest of the batch"):
        everlearn.boost(mixing, pixels, tmp_path / "f", features="kl")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "kl+dino"}, "not defined for text"),
        ({"features": "papers"}, "Did you mean 'paper'"),
        ({"layer": "nowhere"}, "Unknown layer"),
        ({"sample": 0}, "'sample' cannot be 0"),
    ],
)
def test_impossible_options(model_folder, tmp_path, options, message):
    with pytest.raises(EverlearnError, match=message):
        everlearn.boost(model_folder("bert"), TRAIN, tmp_path / "e", **options)


@pytest.mark.parametrize("suffix", [".npy", ".parquet"])
def test_embedded_rows_stay_with_their_ids(model_folder, tmp_path, suffix):
    texts = TEST[0][:11]
    rows = [
        json.dumps({"id": f"n{n}", "text": "" if n == 4 else text}) for n, text in enumerate(texts)
    ]
    (tmp_path / "in.jsonl").write_text("\n".join([*rows[:7], "{torn", *rows[7:]]))
    encoder = everlearn.load(model_folder("bert"))
    encoder.inputs.chunk_size = 3
    result = everlearn.embed(encoder, tmp_path / "in.jsonl", tmp_path / f"out{suffix}")
    if suffix == ".npy":
        ids, vectors = json.loads(result.ids.read_text()), np.load(result.out)
    else:
        ids, vectors = pq.read_table(result.out).to_pydict().values()
    assert [item.reason for item in result.skipped] == [
        "the text is empty",
        "line 8 is not an object",
    ]
    assert ids == [f"n{n}" for n in range(11) if n != 4]
    assert cosines(np.array(vectors), encoder.encode(texts[:4] + texts[5:])).min() > 0.9999
    with pytest.raises(EverlearnError, match="--overwrite"):
        everlearn.embed(encoder, texts, result.out)


def test_embed_holds_a_bounded_number_of_items(run, tmp_path, monkeypatch):
    encoder, ahead, held = everlearn.load(run), [], []
    prepare, embed = Encoder.prepare, Encoder.embed
    monkeypatch.setattr(ImageModality, "chunk_size", 50)
    monkeypatch.setattr(Encoder, "prepare", lambda *a: held.append(0) or prepare(*a))
    monkeypatch.setattr(
        Encoder, "embed", lambda *a: ahead.append(len(held) - 50 * len(ahead)) or embed(*a)
    )
    everlearn.embed(encoder, np.zeros((3000, 16, 16), np.uint8), tmp_path / "v.npy")
    assert max(ahead) < 1200


def test_a_module_keeps_its_preprocessing_and_works_in_inference_mode(tmp_path):
    pixels, _ = make_images(4, 3, seed=0)
    module = nn.Sequential(nn.Conv2d(3, 8, 4), nn.AdaptiveAvgPool2d(1))
    model = everlearn.load(module, preprocessing={"size": 16})
    boosted = everlearn.boost(model, pixels, tmp_path / "e", features="kl")
    expected = everlearn.load(boosted, backbone=model).encode(pixels)
    encoder = everlearn.load(boosted, backbone=module)
    with torch.inference_mode():
        assert np.array_equal(encoder.encode(pixels), expected)


def test_an_unreadable_item_does_not_use_up_a_shot(model_folder):
    result = everlearn.evaluate(
        model_folder("bert"), (["", *TRAIN[0][1:]], TRAIN[1]), TEST, shots=1
    )
    assert (result.train_count, len(result.skipped)) == (6, 1)
