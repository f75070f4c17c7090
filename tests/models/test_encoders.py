"""Plain vectors equal what each model's own library gives."""

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from helpers import cosines
from tiny_models import FAMILIES, items_for, tokenizer

import everlearn
from everlearn import EverlearnError
from everlearn.models.attention import product_attention

pytestmark = pytest.mark.usefixtures("float32")


@torch.no_grad()
def stock_vector(folder, family, modality, item):
    model = hf.AutoModel.from_pretrained(folder).eval()
    if modality == "text":
        inputs = hf.AutoTokenizer.from_pretrained(folder)(item, return_tensors="pt").input_ids
        return (model.encoder if family == "t5" else model)(inputs)[0][0, 0]
    if modality == "image":
        inputs = hf.AutoImageProcessor.from_pretrained(folder)(item, return_tensors="pt")
        if family == "clip":
            return model.visual_projection(model.vision_model(**inputs).pooler_output)[0]
        output = model(**inputs)
        return output[0][0, 0] if family == "vit" else output.pooler_output.flatten()
    extractor = hf.AutoFeatureExtractor.from_pretrained(folder)
    inputs = extractor(item, sampling_rate=16000, return_tensors="pt")
    if family == "whisper":
        frames = inputs.input_features[0].T
        has_sound = (frames > frames.min()).any(1).view(-1, 2).any(1)
        return model.encoder(inputs.input_features)[0][0, has_sound].mean(0)
    return model(**inputs).pooler_output[0] if family == "ast" else model(**inputs)[0][0].mean(0)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_batch_equals_transformers_item_by_item(model_folder, family):
    encoder = everlearn.load(model_folder(family))
    items = items_for(encoder.modality, 3)
    expected = [
        stock_vector(model_folder(family), family, encoder.modality, item) for item in items
    ]
    expected = torch.stack(expected).numpy()
    assert np.abs(encoder.encode(items) - expected).max() < 0.02 * np.abs(expected).max()


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext"])
def test_a_timm_module_equals_timm_and_is_left_alone(name):
    model = timm.create_model(name, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    items = items_for("image")
    ours = everlearn.load(model).encode(items)
    expected = model(torch.stack([transform(item) for item in items]))
    assert expected.requires_grad
    assert cosines(ours, expected.detach().numpy()).min() > 0.9999


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_sentence_transformers_steps_are_followed(model_folder, tmp_path, pooling):
    library = pytest.importorskip("sentence_transformers")
    steps = library.sentence_transformer.modules
    first = steps.Transformer(str(model_folder("bert")), max_seq_length=6)
    rest = [steps.Pooling(32, pooling), steps.Dense(32, 10), steps.Normalize()]
    model = library.SentenceTransformer(modules=[first, *rest], device="cpu")
    model.save(str(tmp_path), create_model_card=False)
    texts = items_for("text", 8)
    np.testing.assert_allclose(
        everlearn.load(tmp_path).encode(texts), model.encode(texts), atol=1e-4
    )


def test_a_transformers_module_with_its_tokenizer(model_folder):
    texts, folder = items_for("text"), model_folder("bert")
    wrapped = everlearn.load(hf.AutoModel.from_pretrained(folder), preprocessing=tokenizer())
    assert np.array_equal(wrapped.encode(texts), everlearn.load(folder).encode(texts))


def test_long_texts_are_cut_and_empty_ones_refused(model_folder):
    encoder = everlearn.load(model_folder("roberta"))
    np.testing.assert_allclose(*encoder.encode(["w1 w2 " * 19, "w1 w2 " * 10**6]), atol=1e-5)
    with pytest.raises(EverlearnError, match="Item 1 cannot be read: the text is empty"):
        encoder.encode(["w1", " "])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": 1.0},
        {"is_causal": True},
        {"attn_mask": torch.eye(5)},
        {"attn_mask": torch.ones(5, 5).tril().bool()},
    ],
)
def test_attention_by_products_equals_the_fused_kernel(options):
    inputs = torch.randn(3, 2, 4, 5, 8)
    with product_attention():
        ours = torch.nn.functional.scaled_dot_product_attention(*inputs, **options)
    torch.testing.assert_close(
        ours, torch.nn.functional.scaled_dot_product_attention(*inputs, **options)
    )


def test_things_that_are_not_models(tmp_path):
    with pytest.raises(EverlearnError, match="is not a model"):
        everlearn.load(tmp_path)
    with pytest.raises(EverlearnError, match="does not exist"):
        everlearn.load(tmp_path / "absent")
    with pytest.raises(EverlearnError, match="Unknown backbone"):
        everlearn.load("timm/resnet81")


def test_a_t5_encoder_saved_on_its_own(model_folder, tmp_path):
    hf.T5EncoderModel.from_pretrained(model_folder("t5")).save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    alone, whole = (everlearn.load(f).encode(["w1 w2"]) for f in (tmp_path, model_folder("t5")))
    assert np.array_equal(alone, whole)


def test_modules_give_features_or_say_why_not():
    assert everlearn.load(timm.create_model("test_resnet", num_classes=7)).width == 96
    with pytest.raises(EverlearnError, match="cannot take 224 px"):
        everlearn.load(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 2)))
