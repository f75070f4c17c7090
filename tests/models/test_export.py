import json

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
import transformers as hf
from helpers import cosines
from safetensors.torch import load_file
from tiny_models import items_for, make_texts

import everlearn
from everlearn import EverlearnError

SHORT = {"epochs": 1, "batch_size": 16, "settings": {"method_options.hidden": [16]}}
PICTURES = items_for("image")


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_timm_loads_an_export(tmp_path, photos, backbone, float32):
    run = everlearn.train(photos, tmp_path / "run", backbone=backbone, image_size=64, **SHORT)
    everlearn.export(run, tmp_path / "out")
    stock = timm.create_model(f"local-dir:{tmp_path / 'out'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(stock))
    vectors = stock(torch.stack(list(map(transform, PICTURES)))).detach().numpy()
    assert cosines(vectors, everlearn.load(run).unprojected.encode(PICTURES)).min() > 0.9999
    everlearn.export(run, tmp_path / "one.safetensors")
    stock.load_state_dict(load_file(tmp_path / "one.safetensors"), strict=True)


@pytest.mark.parametrize("family", ["dinov2", "vit", "clip", "resnet"])
def test_transformers_loads_an_export(tmp_path, photos, model_folder, family, float32):
    run = everlearn.train(photos, tmp_path / "run", backbone=str(model_folder(family)), **SHORT)
    out = everlearn.export(run, tmp_path / "out").out
    kind = hf.CLIPVisionModelWithProjection if family == "clip" else hf.AutoModel
    stock, loading = kind.from_pretrained(out, output_loading_info=True)
    assert not any(loading.values())
    stock.load_state_dict(load_file(everlearn.export(run, tmp_path / "one.safetensors").out))
    output = stock(**hf.AutoImageProcessor.from_pretrained(out)(PICTURES, return_tensors="pt"))
    vectors = {"clip": output[0], "resnet": output[1].flatten(1)}.get(family, output[0][:, 0])
    ours = everlearn.load(run).unprojected.encode(PICTURES)
    assert cosines(vectors.detach().numpy(), ours).min() > 0.999
    assert not np.array_equal(ours, everlearn.load(f"{run.run}@0").encode(PICTURES))


def test_onnx_gives_our_vectors(tmp_path, run, float32):
    session = onnxruntime.InferenceSession(everlearn.export(run, tmp_path / "model.onnx").out)
    recorded = json.loads(session.get_modelmeta().custom_metadata_map["everlearn"])
    size = recorded["preprocessing"]["size"]
    pixels = np.random.default_rng(0).integers(256, size=(5, size, size, 3), dtype=np.uint8)
    (vectors,) = session.run(None, {"images": pixels.transpose(0, 3, 1, 2) / np.float32(255)})
    np.testing.assert_allclose(vectors, everlearn.load(run).encode(pixels), atol=1e-4)


@pytest.mark.parametrize("family", ["dinov2", "bert", "wav2vec2", "whisper"])
def test_onnx_holds_the_projection_in_every_modality(tmp_path, model_folder, family, float32):
    folder, modality = model_folder(family), everlearn.load(model_folder(family)).modality
    items = items_for(modality, 12)
    run = everlearn.train(
        items, tmp_path / "run", backbone=folder, settings={"projection.own_weight": 0.1}
    )
    session = onnxruntime.InferenceSession(everlearn.export(run, tmp_path / "model.onnx").out)
    if modality == "image":
        pixels = np.asarray(everlearn.load(run).inputs.preprocess(items[1]))
        inputs = {"images": pixels.transpose(2, 0, 1)[None] / np.float32(255)}
    elif modality == "text":
        inputs = hf.AutoTokenizer.from_pretrained(folder)(items[1], return_tensors="np")
    else:
        extractor = hf.AutoFeatureExtractor.from_pretrained(folder)
        inputs = extractor(items[1], sampling_rate=16000, return_tensors="np")
    (vectors,) = session.run(None, {i.name: inputs[i.name] for i in session.get_inputs()})
    np.testing.assert_allclose(vectors, everlearn.load(run).encode([items[1]]), atol=2e-3)


@pytest.mark.parametrize("family", ["bert", "whisper"])
def test_onnx_output_shares_its_name_with_no_inner_value(tmp_path, model_folder, family, float32):
    model = onnx.load(everlearn.export(model_folder(family), tmp_path / "model.onnx").out)
    onnx.checker.check_model(model, full_check=True)
    assert [output.name for output in model.graph.output] == ["embedding"]


@pytest.mark.parametrize("source", ["bert", "t5", "sentence model"])
def test_sentence_transformers_loads_a_text_run(tmp_path, model_folder, source, float32):
    library = pytest.importorskip("sentence_transformers")
    steps, texts = library.sentence_transformer.modules, make_texts(4, 30, seed=0)[0]
    model = model_folder("t5" if source == "t5" else "bert")
    if source == "sentence model":
        modules = [steps.Transformer(str(model)), steps.Pooling(32), steps.Dense(32, 10)]
        options = {"prompts": {"p": "w7 "}, "default_prompt_name": "p", "truncate_dim": 8}
        model = library.SentenceTransformer(modules=modules, device="cpu", **options)
    run = everlearn.train(texts, tmp_path / "run", backbone=model)
    for version in (1, 0):
        out = everlearn.export(f"{run.run}@{version}", tmp_path / "out", overwrite=True).out
        np.testing.assert_allclose(
            library.SentenceTransformer(str(out), device="cpu").encode(texts[:9]),
            everlearn.load(f"{run.run}@{version}").encode(texts[:9]),
            atol=1e-4,
        )


def test_what_cannot_be_exported(tmp_path, run, model_folder, monkeypatch):
    with pytest.raises(EverlearnError, match="Unknown format"):
        everlearn.export(run, tmp_path / "out", format="pickle")
    monkeypatch.setattr("everlearn.errors.find_spec", lambda _: None)
    with pytest.raises(EverlearnError, match=r'pip install "everlearn\[onnx\]"'):
        everlearn.export(run, tmp_path / "out", format="onnx")
    assert not list(tmp_path.iterdir())
