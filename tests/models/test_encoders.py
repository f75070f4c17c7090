"""Plain vectors equal what each model's own library gives."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from helpers import cosines, make_images
from huggingface_hub.errors import GatedRepoError
from safetensors.torch import load_file, save_file
from sklearn.preprocessing import normalize
from tiny_models import FAMILIES, OTHER_FAMILIES, items_for, tokenizer, tone

import everlearn
from everlearn import EverlearnError
from everlearn.encoders.folders import save_encoder
from everlearn.models.architecture import Architecture
from everlearn.models.attention import product_attention
from everlearn.models.identity import of_network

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
        output = (model.vision_model if family == "siglip" else model)(**inputs)
        if family in ("vit", "deit", "vit_msn", "ijepa"):
            return output[0][0].mean(0) if family == "ijepa" else output[0][0, 0]
        return output.pooler_output.flatten()
    extractor = hf.AutoFeatureExtractor.from_pretrained(folder)
    inputs = extractor(item, sampling_rate=extractor.sampling_rate, return_tensors="pt")
    if family == "whisper":
        frames = inputs.input_features[0].T
        has_sound = (frames > frames.min()).any(1).view(-1, 2).any(1)
        return model.encoder(inputs.input_features)[0][0, has_sound].mean(0)
    if family == "clap":
        return model.audio_projection(model.audio_model(**inputs).pooler_output)[0]
    return model(**inputs).pooler_output[0] if family == "ast" else model(**inputs)[0][0].mean(0)


@pytest.mark.parametrize("family", FAMILIES | OTHER_FAMILIES)
def test_a_batch_equals_transformers_item_by_item_and_is_stored_whole(
    model_folder, family, tmp_path
):
    encoder = everlearn.load(model_folder(family))
    items = items_for(encoder.modality, 3)
    expected = [
        stock_vector(model_folder(family), family, encoder.modality, item) for item in items
    ]
    expected, ours = torch.stack(expected).numpy(), encoder.encode(items)
    spread = np.linalg.norm(expected - np.roll(expected, 1, axis=0))
    assert np.linalg.norm(ours - expected) < 0.15 * spread
    assert np.abs(ours - expected).max() < 0.1 * np.abs(expected).max()

    save_encoder(encoder, tmp_path)
    assert everlearn.load(tmp_path).identity == encoder.identity
    np.testing.assert_allclose(everlearn.load(tmp_path).encode(items), ours, atol=1e-5)
    checkpoint = load_file(model_folder(family) / "model.safetensors")
    unknown = load_file(tmp_path / "encoder.safetensors").keys() - checkpoint.keys()
    assert unknown <= {"encoder.embed_tokens.weight"}  # T5 calls it "shared" too


def test_weights_under_the_names_of_an_earlier_transformers_open(model_folder, tmp_path):
    """In 5.0, the names in memory were the checkpoint's, and format version 1 stored those."""
    original, pictures = everlearn.load(model_folder("dinov2")), items_for("image")
    original.network.save(tmp_path)
    described = json.loads((tmp_path / "encoder.json").read_text())
    kept = {key: described[key] for key in ("format", "name", "config", "preprocessing")}
    (tmp_path / "encoder.json").write_text(json.dumps(kept | {"format_version": 1}))
    in_memory = hf.AutoModel.from_pretrained(model_folder("dinov2")).state_dict()
    for weights in (load_file(model_folder("dinov2") / "model.safetensors"), in_memory):
        save_file({f"tower.{k}": t for k, t in weights.items()}, tmp_path / "encoder.safetensors")
        assert np.array_equal(everlearn.load(tmp_path).encode(pictures), original.encode(pictures))


@pytest.mark.parametrize(
    ("family", "filename", "change"),
    [
        ("bert", "tokenizer_config.json", {"model_max_length": 20}),
        ("bert", "tokenizer.json", {"normalizer": {"type": "Lowercase"}}),
        ("bert", "config.json", {"num_attention_heads": 4}),
        ("bert", "config.json", {"hidden_act": "relu"}),
        ("vit", "preprocessor_config.json", {"resample": 3}),
        ("wav2vec2", "preprocessor_config.json", {"do_normalize": False}),
    ],
)
def test_identity_covers_all_that_decides_a_vector(
    model_folder, tmp_path, family, filename, change
):
    copy, own = shutil.copytree(model_folder(family), tmp_path / "m"), model_folder(family)
    assert everlearn.load(copy).identity == everlearn.load(own).identity
    (copy / filename).write_text(json.dumps(json.loads((own / filename).read_text()) | change))
    assert everlearn.load(copy).identity != everlearn.load(own).identity


def test_a_model_whose_vector_would_be_a_guess_is_refused(tmp_path):
    sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4}
    hf.PoolFormerModel(hf.PoolFormerConfig(**sizes)).save_pretrained(tmp_path)
    hf.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    with pytest.raises(EverlearnError, match="no pooled output"):
        everlearn.load(tmp_path)
    hf.ViTImageProcessor(size={"height": 32, "width": 64}).save_pretrained(tmp_path)
    with pytest.raises(EverlearnError, match="does more than resize"):
        everlearn.load(tmp_path)


def test_a_gated_model_says_to_log_in(monkeypatch):
    def refuse(*_, **__):
        raise OSError("no access") from GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr(hf.AutoConfig, "from_pretrained", refuse)
    with pytest.raises(EverlearnError, match="hf auth login"):
        everlearn.load("someone/gated")


def test_timms_clip_keeps_its_projection():
    sizes = {"embed_dim": 24, "depth": 1, "num_heads": 2}
    model = timm.create_model("vit_base_patch32_clip_224.openai", **sizes).eval()
    assert everlearn.load(model).width == 512
    tuned = timm.create_model("vit_base_patch32_clip_224.openai_ft_in1k", **sizes)
    assert everlearn.load(tuned).width == 24


def test_a_module_with_parametrised_weights_is_left_alone(model_folder):
    model, clip = hf.AutoModel.from_pretrained(model_folder("wav2vec2")), items_for("audio")[0]
    ours = everlearn.load(model).encode([clip])
    theirs = model(torch.from_numpy((clip - clip.mean()) / clip.std())[None])[0].mean(1)
    assert cosines(ours, theirs.detach().numpy()) > 0.999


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
        everlearn.load(tmp_path, truncate=True).encode(texts), model.encode(texts), atol=1e-4
    )


def test_a_transformers_module_with_its_tokenizer(model_folder):
    texts, folder = items_for("text"), model_folder("bert")
    wrapped = everlearn.load(hf.AutoModel.from_pretrained(folder), preprocessing=tokenizer())
    assert np.array_equal(wrapped.encode(texts), everlearn.load(folder).encode(texts))


@pytest.mark.parametrize("include_prompt", [True, False])
def test_prompts_limits_and_widths_of_a_sentence_model(model_folder, include_prompt):
    library = pytest.importorskip("sentence_transformers")
    steps = library.sentence_transformer.modules
    model = library.SentenceTransformer(
        modules=[
            steps.Transformer(str(model_folder("bert"))),
            steps.Pooling(32, include_prompt=include_prompt),
        ],
        prompts={"plain": "w7 ", "query": "w8 w9 ", "document": "w10 "},
        default_prompt_name="plain",
        truncate_dim=20,
        device="cpu",
    )
    encoder, texts = everlearn.load(model), items_for("text")
    for ours, theirs in [
        (encoder, model.encode),
        (everlearn.load(encoder, role="query"), model.encode_query),
        (encoder.for_documents(), model.encode_document),
    ]:
        np.testing.assert_allclose(ours.encode(texts), theirs(texts), atol=1e-4)
    long = ["w1 w2 w3 " * 30]
    np.testing.assert_allclose(
        everlearn.load(model, truncate=True).encode(long), model.encode(long), atol=1e-4
    )


def long_items(modality):
    """Two items with the same long start, and their ends."""
    if modality == "text":
        ends = ["w50 w51 w52 " * 9, "w20 w21 w22 " * 9]
        return ["w1 w2 " * 20 + end for end in ends], ends
    if modality == "audio":
        ends = [tone(hertz, 1) for hertz in (200, 5000)]
        return [np.concatenate([tone(900, 1.1), end]) for end in ends], ends
    pictures = make_images(3, 1, seed=0, side=40)[0]
    return [np.hstack([*[pictures[0]] * 3, end]) for end in pictures[1:]], list(pictures[1:])


@pytest.mark.parametrize("family", ["roberta", "ast", "dinov2"])
def test_all_of_a_long_item_counts_unless_it_is_truncated(model_folder, family):
    encoder = everlearn.load(model_folder(family))
    items, ends = long_items(encoder.modality)
    whole = normalize(encoder.encode(items))
    assert (normalize(encoder.encode(ends)) @ whole.T).argmax(1).tolist() == [0, 1]
    assert np.abs(whole[0] - whole[1]).max() > 1e-3
    np.testing.assert_allclose(*everlearn.load(encoder, truncate=True).encode(items), atol=1e-4)


def test_an_empty_text_is_refused(model_folder):
    encoder = everlearn.load(model_folder("roberta"))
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


def test_a_value_range_decides_how_deep_pixels_are_read(model_folder):
    deep = np.random.default_rng(0).integers(0, 128, (1, 32, 32, 3))
    encoder = everlearn.load(model_folder("vit"), value_range="0,2550")
    np.testing.assert_allclose(
        encoder.encode(list(10 * deep.astype(np.uint16))),
        encoder.encode(deep.astype(np.uint8)),
        atol=1e-2,
    )


def test_timm_networks_with_the_same_weights_are_told_apart():
    names = (
        "timm/vit_base_patch32_clip_224.openai",
        "timm/vit_base_patch32_clip_quickgelu_224.openai",
    )
    first, second = (of_network({}, Architecture(name=name), None) for name in names)
    assert first != second
