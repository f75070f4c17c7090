import numpy as np
import onnxruntime
import pytest
import torch
from helpers import make_images
from PIL import Image
from tiny_models import items_for, make_texts
from tokenizers import Tokenizer

import everlearn
from everlearn import EverlearnError
from everlearn.indexing import portable
from everlearn.modalities.image import Preprocessing


def assert_as_classify(answers, predictions):
    labels, confidences, novelties, unknown, _ = answers
    assert list(labels) == [p.label for p in predictions]
    assert list(unknown) == [p.unknown for p in predictions]
    assert confidences == pytest.approx([p.confidence for p in predictions], abs=0.01)
    assert novelties == pytest.approx([p.novelty for p in predictions], abs=0.01)


def test_raw_images_of_any_size_with_few_labels(tmp_path, run, float32):
    images, labels = make_images(4, 30, seed=0)
    few = [label if row % 10 == 0 else None for row, label in enumerate(labels)]
    index = everlearn.index(run, (images, few), tmp_path / "index")
    file = everlearn.export(index, tmp_path / "x.onnx", false_alarms=0.3).out
    session = onnxruntime.InferenceSession(file)
    for asked in (make_images(4, 3, seed=1)[0], make_images(4, 1, 2, side=70)[0][:, :45]):
        predictions = everlearn.classify(index, asked, false_alarms=0.3).predictions
        assert_as_classify(session.run(None, {"images": asked}), predictions)
    assert str(tmp_path.parent).encode() not in file.read_bytes()


def test_texts_with_the_tokenizer_inside(tmp_path, model_folder, float32):
    index = everlearn.index(model_folder("bert"), make_texts(4, 40, seed=0), tmp_path / "index")
    session = onnxruntime.InferenceSession(everlearn.export(index, tmp_path / "x.onnx").out)
    tokenizer = Tokenizer.from_str(session.get_modelmeta().custom_metadata_map["tokenizer"])
    tokens = tokenizer.encode_batch(texts := [*make_texts(4, 3, seed=1)[0], "w1"])
    feed = {
        "input_ids": [t.ids for t in tokens],
        "attention_mask": [t.attention_mask for t in tokens],
    }
    assert_as_classify(session.run(None, feed), everlearn.classify(index, texts).predictions)


def test_a_file_that_answers_otherwise_is_not_written(tmp_path, model_folder, monkeypatch):
    clips = items_for("audio")
    index = everlearn.index(model_folder("wav2vec2"), (clips, list("aabb")), tmp_path / "index")
    with pytest.raises(EverlearnError, match=r"ends in \.onnx"):
        everlearn.export(index, tmp_path / "folder")
    monkeypatch.setattr(portable, "_by_rank", lambda count: torch.full((count,), 9.0))
    with pytest.raises(EverlearnError, match="nothing was written"):
        everlearn.export(index, tmp_path / "x.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["index"]


@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear", "lanczos", "nearest"])
@pytest.mark.parametrize("options", [{}, {"squash": True}, {"round_down": True}])
@pytest.mark.parametrize("shape", [(131, 97), (13, 19)])
def test_resizing_is_pillows(interpolation, options, shape):
    colours = {"mean": (0, 0, 0), "std": (1, 1, 1)}
    settings = Preprocessing(size=32, resize=37, interpolation=interpolation, **colours, **options)
    pixels = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    ours = 255 * portable.Resizer(settings)(torch.tensor(pixels)[None])[0].permute(1, 2, 0).numpy()
    assert np.mean(np.abs(ours - np.asarray(settings.fit(Image.fromarray(pixels)))) < 1.01) > 0.9
