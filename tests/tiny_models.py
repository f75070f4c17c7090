"""Small random models of each supported family, saved as users would find them."""

import numpy as np
import torch
import transformers as hf
from helpers import make_images
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = [f"w{number}" for number in range(60)]
SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 48,
}
VISION = SIZES | {"image_size": 32, "patch_size": 8}
TEXT = SIZES | {"vocab_size": 64, "max_position_embeddings": 42, "initializer_range": 0.2}
SQUARE = {"height": 32, "width": 32}
CROP = {"size": {"shortest_edge": 37}, "crop_size": {"height": 32, "width": 32}}


def tokenizer():
    vocabulary = {word: n for n, word in enumerate(["[UNK]", "[PAD]", "[CLS]", "[SEP]", *WORDS])}
    backend = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    special = {
        "pad_token": "[PAD]",
        "cls_token": "[CLS]",
        "sep_token": "[SEP]",
        "unk_token": "[UNK]",
    }
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, model_max_length=40, **special)


def whisper_config():
    layers = {"encoder_layers": 2, "decoder_layers": 1, "max_source_positions": 50}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    return hf.WhisperConfig(d_model=32, encoder_ffn_dim=48, decoder_ffn_dim=8, **layers, **heads)


FAMILIES = {
    "vit": lambda: (hf.ViTConfig(**VISION), hf.ViTImageProcessor(size={"height": 32, "width": 32})),
    "dinov2": lambda: (hf.Dinov2Config(**VISION), hf.BitImageProcessor(**CROP)),
    "clip": lambda: (
        hf.CLIPConfig(vision_config=VISION, text_config=SIZES, projection_dim=24),
        hf.CLIPImageProcessor(**CROP),
    ),
    "resnet": lambda: (
        hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], layer_type="basic"),
        hf.ConvNextImageProcessor(size={"shortest_edge": 32}),
    ),
    "vit_msn": lambda: (hf.ViTMSNConfig(**VISION), hf.ViTImageProcessor(size=SQUARE)),
    "dinov3": lambda: (hf.DINOv3ViTConfig(**VISION), hf.DINOv3ViTImageProcessor(size=SQUARE)),
    "beit": lambda: (hf.BeitConfig(**VISION), hf.BeitImageProcessor(size=SQUARE)),
    "siglip": lambda: (
        hf.SiglipConfig(vision_config=VISION, text_config=TEXT),
        hf.SiglipImageProcessor(size=SQUARE),
    ),
    "bert": lambda: (hf.BertConfig(**TEXT), tokenizer()),
    "roberta": lambda: (hf.RobertaConfig(**TEXT), tokenizer()),
    "mpnet": lambda: (hf.MPNetConfig(**TEXT), tokenizer()),
    "distilbert": lambda: (
        hf.DistilBertConfig(vocab_size=64, dim=32, n_layers=2, n_heads=2),
        tokenizer(),
    ),
    "t5": lambda: (
        hf.T5Config(vocab_size=64, d_model=32, d_kv=8, d_ff=48, num_layers=2),
        tokenizer(),
    ),
    "wav2vec2": lambda: (
        hf.Wav2Vec2Config(**SIZES, conv_dim=(8,) * 7, num_conv_pos_embeddings=16),
        hf.Wav2Vec2FeatureExtractor(),
    ),
    "wavlm": lambda: (
        hf.WavLMConfig(**SIZES, conv_dim=(8,) * 7, num_conv_pos_embeddings=16),
        hf.Wav2Vec2FeatureExtractor(),
    ),
    "whisper": lambda: (whisper_config(), hf.WhisperFeatureExtractor(chunk_length=1)),
    "ast": lambda: (
        hf.ASTConfig(**SIZES, max_length=64, num_mel_bins=32),
        hf.ASTFeatureExtractor(max_length=64, num_mel_bins=32),
    ),
}


WIDER = {"height": 64, "width": 64}
CLAP = {
    "spec_size": 64,
    "num_mel_bins": 16,
    "window_size": 4,
    "patch_embeds_hidden_size": 8,
    "hidden_size": 16,
    "depths": [1, 1],
    "num_attention_heads": [2, 2],
}
CLAP_INPUT = {"feature_size": 16, "max_length_s": 1, "truncation": "rand_trunc"}

OTHER_FAMILIES = {
    "deit": lambda: (
        hf.DeiTConfig(**VISION),
        hf.DeiTImageProcessor(size={"height": 37, "width": 37}, crop_size=SQUARE),
    ),
    "ijepa": lambda: (hf.IJepaConfig(**VISION), hf.ViTImageProcessor(size=SQUARE)),
    "convnext": lambda: (
        hf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1], initializer_range=0.2),
        hf.ConvNextImageProcessor(size={"shortest_edge": 32}),
    ),
    "swin": lambda: (
        hf.SwinConfig(image_size=32, embed_dim=8, depths=[1, 1], num_heads=[2, 2], window_size=4),
        hf.ViTImageProcessor(size=SQUARE),
    ),
    "efficientnet": lambda: (
        hf.EfficientNetConfig(width_coefficient=0.1, depth_coefficient=0.1, hidden_dim=128),
        hf.EfficientNetImageProcessor(size=WIDER, rescale_offset=True),
    ),
    "levit": lambda: (
        hf.LevitConfig(image_size=64, hidden_sizes=[16, 32, 48], depths=[1, 1, 1], key_dim=[8] * 3),
        hf.LevitImageProcessor(size={"shortest_edge": 64}, crop_size=WIDER),
    ),
    "mobilevit": lambda: (
        hf.MobileViTConfig(hidden_sizes=[8] * 3, neck_hidden_sizes=[8] * 7, num_attention_heads=2),
        hf.MobileViTImageProcessor(size={"shortest_edge": 72}, crop_size=WIDER),
    ),
    "hubert": lambda: (
        hf.HubertConfig(**SIZES, conv_dim=(8,) * 7, num_conv_pos_embeddings=16),
        hf.Wav2Vec2FeatureExtractor(),
    ),
    "clap": lambda: (
        hf.ClapConfig(audio_config=CLAP, text_config=TEXT, projection_dim=12),
        hf.ClapFeatureExtractor(**CLAP_INPUT),
    ),
}
"""Those whose plain vectors alone are tested."""


def save_family(name, folder):
    torch.manual_seed(0)
    config, processor = (FAMILIES | OTHER_FAMILIES)[name]()
    model = hf.AutoModel.from_config(config)
    if name in ("efficientnet", "mobilevit", "levit"):  # or their signal dies away
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d | torch.nn.BatchNorm1d):
                layer.reset_parameters()
                layer.momentum = 1.0
        model.train()(torch.randn(16, 3, 64, 64))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def make_texts(classes, each, seed):
    """Mostly shared words, with a few that belong to the class."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(classes), each)
    texts = [
        " ".join(
            rng.permutation(
                [
                    *rng.choice(WORDS[30:], rng.integers(1, 9)),
                    *rng.choice(WORDS[3 * n : 3 * n + 3], 2),
                ]
            )
        )
        for n in labels
    ]
    return texts, labels


def tone(hertz, seconds, rate=16000):
    time = np.arange(int(seconds * rate)) / rate
    return (0.3 * np.sin(2 * np.pi * hertz * time) * np.hanning(len(time))).astype(np.float32)


def items_for(modality, count=4):
    """Items of unequal sizes."""
    if modality == "text":
        return make_texts(count, 1, seed=0)[0]
    if modality == "audio":
        return [tone(300 + 170 * n, 0.2 + 0.1 * (n % 3)) for n in range(count)]
    pixels, _ = make_images(count, 1, seed=0, side=64)
    return [Image.fromarray(image[: 64 - 7 * (n % 3)]) for n, image in enumerate(pixels)]
