"""Gradient features beside fungivision: python benchmarks/gradient_speed.py IMAGES

fungivision runs under bf16 autocast where the hardware has it, and needs a separate pass for the
embedding, which is given bf16 weights. Both sides start from decoded images and do their own
preprocessing. Encoding the negatives, which happens once, is left out on both sides.
"""

import argparse
import copy
import json
import tempfile
from pathlib import Path

import timm
import torch
from common import best_seconds, machine
from fungivision.config import DINOConfig, KLConfig, SimCLRConfig
from fungivision.wrapper import FUNGIWrapper

import everlearn
from everlearn.data.dataset import Reader, chunks
from everlearn.data.images import decode_image
from everlearn.data.opening import open_data
from everlearn.hardware import choose_device, choose_dtype, mixed_precision

PAPER_VIEWS = 62


def compare(data, name, pretrained, images, costly_images, batch, repeats=3):
    device = choose_device()
    dtype = choose_dtype(device)
    pictures = [image for _, image in Reader(open_data(data).sample(images), decode_image)]
    few = pictures[:costly_images]
    model = timm.create_model(name, pretrained=pretrained, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    stock = copy.deepcopy(model).to(device, dtype)
    tensors = torch.stack([transform(picture) for picture in pictures]).to(device, dtype)

    @torch.no_grad()
    def forward(inputs):
        return [stock(part) for part in inputs.split(batch)]

    def peer(*configs):
        layer = f"blocks.{len(model.blocks) - 1}.attn.proj"
        wrapper = FUNGIWrapper(
            copy.deepcopy(model),
            layer,
            device,
            use_fp16=dtype == torch.bfloat16,
            extractor_configs=list(configs),
        )
        with mixed_precision(device, dtype):
            wrapper.setup([(picture, 0) for picture in few])

        def features(items, size):
            for part in chunks(items, size):
                with mixed_precision(device, dtype):
                    wrapper(part)
            forward(torch.stack([transform(item) for item in items]).to(device, dtype))

        return features

    with tempfile.TemporaryDirectory() as folder:

        def ours(features, items):
            out = Path(folder) / features
            return everlearn.load(
                everlearn.boost(model, items, out, features=features), backbone=model
            )

        plain, kl, paper = everlearn.load(model), ours("kl", few), ours("paper", few)
    simclr = SimCLRConfig(comparison_batch_size=len(few))
    peer_kl, peer_all = peer(KLConfig()), peer(KLConfig(), DINOConfig(), simclr)
    peer_batch = 1 if device.type == "cpu" else batch  # its best: larger ones fall out of cache

    work = {
        "forward pass alone": (images, lambda: forward(tensors)),
        "everlearn plain": (images, lambda: plain.encode(pictures)),
        "everlearn kl": (images, lambda: kl.encode(pictures)),
        "fungivision kl": (images, lambda: peer_kl(pictures, batch)),
        "everlearn paper": (len(few), lambda: paper.encode(few)),
        "fungivision paper": (len(few), lambda: peer_all(few, peer_batch)),
    }
    seconds = best_seconds({key: job for key, (_, job) in work.items()}, repeats)
    rate = {key: count / seconds[key] for key, (count, _) in work.items()}
    alone = rate["forward pass alone"]
    return {
        "machine": machine(),
        "images a second": rate,
        "kl, times the peer's rate": rate["everlearn kl"] / rate["fungivision kl"],
        "kl, times a forward pass's time": alone / rate["everlearn kl"],
        "paper, times the peer's rate": rate["everlearn paper"] / rate["fungivision paper"],
        "paper, times its passes' time": alone / PAPER_VIEWS / rate["everlearn paper"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", default="vit_small_patch16_224.dino")
    parser.add_argument("--random-weights", action="store_true")
    parser.add_argument("--images", type=int, default=96)
    parser.add_argument("--costly-images", type=int, default=3)
    parser.add_argument("--batch", type=int, default=8, help="for the peer and the plain pass")
    given = parser.parse_args()
    sizes = (given.images, given.costly_images, given.batch)
    print(json.dumps(compare(given.data, given.model, not given.random_weights, *sizes), indent=1))
