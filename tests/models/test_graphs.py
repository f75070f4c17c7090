"""A graph gives torch's vectors, is made only where it pays, and can always be done without."""

import logging
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers as hf
from helpers import cosines
from tiny_models import TEXT, items_for, make_texts, tokenizer, tone

import everlearn
from everlearn import EverlearnError
from everlearn.encoders import fast, graph, network, tracing
from everlearn.encoders.folders import with_blocks

TEXTS, _ = make_texts(classes=8, each=50, seed=0)


@pytest.fixture
def always(graphs, monkeypatch):
    monkeypatch.setenv("EVERLEARN_RUNTIME", "openvino")
    return graphs


def with_torch(encoder, items):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVERLEARN_RUNTIME", "torch")
        return encoder.encode(items)


def models_in(cache):
    return list(cache.glob(f"*/{graph.MODEL}"))


@pytest.mark.parametrize("family", ["dinov2", "clip", "resnet", "bert", "t5", "wav2vec2", "ast"])
def test_a_graph_gives_the_vectors_of_torch(always, float32, model_folder, family):
    plain = everlearn.load(model_folder(family))
    encoder = with_blocks(plain, list(plain.network.profile.poolings))
    items = items_for(encoder.modality, 5)
    longest = max(items, key=lambda item: len(encoder.prepare(item).samples[0]))
    encoder.encode([longest])  # traced on one item, then used on others of other sizes
    found = encoder.encode(items)
    assert models_in(always) and "eager" not in vars(encoder.network)
    np.testing.assert_allclose(found, with_torch(encoder, items), atol=2e-3)


def test_a_graph_is_made_only_for_enough_work(graphs, model_folder, monkeypatch):
    encoder = everlearn.load(model_folder("bert"))
    work = encoder.network.profile.multiply_adds * len(encoder.prepare(TEXTS[0]).samples[0])
    monkeypatch.setattr(network, "COST_PER_WEIGHT", 0)
    monkeypatch.setattr(network, "COST_TO_TRACE", 100 * work / graph.thread_count())
    few = encoder.encode(TEXTS[:10])
    assert not graphs.exists()
    assert cosines(encoder.encode(TEXTS)[:10], few).min() > 0.999
    assert len(models_in(graphs)) == 1
    assert cosines(pickle.loads(pickle.dumps(encoder)).encode(TEXTS[:10]), few).min() > 0.999


def test_a_graph_that_gives_other_vectors_is_not_used(always, model_folder, monkeypatch):
    convert = tracing.convert
    other = everlearn.load(model_folder("distilbert")).network.build()
    monkeypatch.setattr(tracing, "convert", lambda _, *rest: convert(other, *rest))
    encoder = everlearn.load(model_folder("bert"))
    np.testing.assert_array_equal(encoder.encode(TEXTS[:5]), with_torch(encoder, TEXTS[:5]))
    assert list(always.glob(f"*/{graph.NOTE}")) and not models_in(always)


def test_a_damaged_or_unwritable_cache_costs_only_time(always, model_folder, monkeypatch, tmp_path):
    expected = everlearn.load(model_folder("bert")).encode(TEXTS[:5])
    models_in(always)[0].write_text("<net")
    for cache in (always.parent, tmp_path / "file" / "cache"):
        (tmp_path / "file").touch()
        monkeypatch.setenv("EVERLEARN_CACHE", str(cache))
        found = everlearn.load(model_folder("bert")).encode(TEXTS[:5])
        assert cosines(found, expected).min() > 0.999


def test_a_module_that_changed_is_not_traced_under_its_old_identity(always, model_folder):
    model = hf.AutoModel.from_pretrained(model_folder("dinov2"))
    encoder = everlearn.load(model)
    with_torch(encoder, items_for("image"))
    with torch.no_grad():
        model.layernorm.bias += 1
    with pytest.raises(EverlearnError, match="has changed"):
        encoder.encode(items_for("image"))
    assert not models_in(always)


def test_the_cache_keeps_what_was_used_last(always, model_folder, monkeypatch):
    monkeypatch.setattr(graph, "MOST_CACHED_BYTES", 1)
    everlearn.load(model_folder("bert")).encode(TEXTS[:1])
    first = models_in(always)
    everlearn.load(model_folder("distilbert")).encode(TEXTS[:1])
    assert len(models_in(always)) == 1 and models_in(always) != first


def test_a_search_needs_no_torch_and_nothing_reports_usage(graphs, model_folder, tmp_path):
    everlearn.index(model_folder("bert"), TEXTS[:20], tmp_path / "index")
    script = f"""
import sys, everlearn
from everlearn.encoders import graph
graph.may_have_gpu = lambda: False
print(everlearn.search({str(tmp_path / "index")!r}, {TEXTS[7]!r}, k=1))
assert not {{"torch", "transformers", "openvino_telemetry"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert TEXTS[7] in done.stdout and "openvino_telemetry" not in sys.modules


def test_fast_is_checked_reported_and_part_of_the_identity(graphs, model_folder, tmp_path, caplog):
    plain, folder = everlearn.load(model_folder("bert")), tmp_path / "index"
    with caplog.at_level(logging.INFO, "everlearn"):
        everlearn.index(plain, TEXTS, folder, fast=True)
    assert "of the 5 nearest neighbours" in caplog.text
    index = everlearn.Index(folder)
    assert index.encoder.identity != plain.identity
    full, rounded = plain.encode(TEXTS), index.encoder.encode(TEXTS)
    assert 0.99 < cosines(full, rounded).mean() < 1 - 1e-6
    assert cosines(with_torch(index.encoder, TEXTS), rounded).mean() > 0.999
    assert everlearn.add(folder, ["w1 w2"], model=plain).total == len(set(TEXTS)) + 1


@pytest.mark.parametrize("count, reason", [(400, "8 bits kept only"), (20, "too few items")])
def test_fast_gives_way_to_the_full_model(
    graphs, model_folder, tmp_path, caplog, monkeypatch, count, reason
):
    monkeypatch.setattr(fast, "LEAST_KEPT", 1.1)
    everlearn.embed(model_folder("bert"), TEXTS[:count], tmp_path / "v.npy", fast=True)
    assert reason in caplog.text
    expected = everlearn.load(model_folder("bert")).encode(TEXTS[:count])
    np.testing.assert_array_equal(np.load(tmp_path / "v.npy"), expected)


def test_neighbours_that_tie_count_as_kept():
    groups = np.repeat(np.eye(4), 10, axis=0)
    noise = np.random.default_rng(0).normal(size=groups.shape)
    assert fast.share_of_neighbours_kept(groups, groups + 0.01 * noise) == 1
    assert fast.share_of_neighbours_kept(groups, noise) < 0.5


def test_padding_past_a_window_of_attention(always, float32):
    sizes = TEXT | {"max_position_embeddings": 512, "local_attention": 16, "pad_token_id": 0}
    special = dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 1)
    model = hf.ModernBertModel(hf.ModernBertConfig(**sizes, **special))
    encoder = everlearn.load(model, preprocessing=tokenizer())
    texts = ["w1 w2", "w3 w4 w5 " * 12, "w6"]
    encoder.encode(texts[:1])
    np.testing.assert_allclose(encoder.encode(texts), with_torch(encoder, texts), atol=2e-3)


def test_a_clip_longer_than_any_that_was_checked_goes_to_torch(always, model_folder):
    encoder = everlearn.load(model_folder("wav2vec2"))
    encoder.encode([tone(440, 0.5)])
    assert "eager" not in vars(encoder.network)
    encoder.encode([tone(440, 2)])
    assert "eager" in vars(encoder.network)


def test_threads_may_share_an_encoder(model_folder, float32):
    encoder = with_blocks(everlearn.load(model_folder("bert")), ["embedding", "mean@1"])
    with ThreadPoolExecutor(4) as pool:
        found = np.vstack([*pool.map(lambda text: encoder.encode([text]), TEXTS[:200])])
    np.testing.assert_allclose(found, encoder.encode(TEXTS[:200]), atol=1e-4)


def test_a_fast_index_follows_a_new_projection_exactly(graphs, model_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(fast, "LEAST_KEPT", 0)
    everlearn.train(TEXTS[::2], run := tmp_path / "run", backbone=model_folder("bert"))
    everlearn.index(run, TEXTS, folder := tmp_path / "index", fast=True)
    everlearn.update(run, TEXTS[1::2])
    monkeypatch.setattr(network.Network, "pool", None)  # nothing may be embedded
    assert everlearn.upgrade(folder, run).mapped == 0
    assert everlearn.Index(folder).encoder.network.int8_ranges
