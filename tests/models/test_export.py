import json

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import transformers as hf
from helpers import cosines
from safetensors.torch import load_file
from tiny_models import items_for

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
    assert cosines(vectors, everlearn.load(run).encode(PICTURES)).min() > 0.9999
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
    ours = everlearn.load(run).encode(PICTURES)
    assert cosines(vectors.detach().numpy(), ours).min() > 0.999
    assert not np.array_equal(ours, everlearn.load(f"{run.run}@0").encode(PICTURES))


def test_onnx_gives_our_vectors(tmp_path, run, float32):
    session = onnxruntime.InferenceSession(everlearn.export(run, tmp_path / "model.onnx").out)
    recorded = json.loads(session.get_modelmeta().custom_metadata_map["everlearn"])
    size = recorded["preprocessing"]["size"]
    pixels = np.random.default_rng(0).integers(256, size=(5, size, size, 3), dtype=np.uint8)
    (vectors,) = session.run(None, {"images": pixels.transpose(0, 3, 1, 2) / np.float32(255)})
    np.testing.assert_allclose(vectors, everlearn.load(run).encode(pixels), atol=1e-4)


def test_what_cannot_be_exported(tmp_path, run, model_folder, monkeypatch):
    with pytest.raises(EverlearnError, match="Unknown format"):
        everlearn.export(run, tmp_path / "out", format="pickle")
    monkeypatch.setattr("everlearn.errors.find_spec", lambda _: None)
    with pytest.raises(EverlearnError, match=r'pip install "everlearn\[onnx\]"'):
        everlearn.export(run, tmp_path / "out", format="onnx")
    assert not list(tmp_path.iterdir())
