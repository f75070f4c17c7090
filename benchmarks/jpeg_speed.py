"""From JPEG files to vectors, beside a transformers loop: python benchmarks/jpeg_speed.py IMAGES

The model has DINOv2-B's shapes and random weights. The peer's DataLoader has a worker on each core,
and its weights are in the precision that everlearn chooses. Both models are loaded beforehand.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import torch
from common import best_seconds, machine
from PIL import Image
from torch.utils.data import DataLoader
from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

import everlearn
from everlearn.data.dataset import Reader
from everlearn.data.images import decode_image
from everlearn.data.opening import open_data
from everlearn.hardware import choose_device, choose_dtype

PHOTO_SIZE = (500, 375)


def compare(options, folder):
    device = choose_device()
    dtype, files = choose_dtype(device), []
    for row, image in Reader(open_data(options.data).sample(options.images), decode_image):
        files.append(folder / f"{row}.jpg")
        image.resize(PHOTO_SIZE).save(files[-1], quality=90)
    model = Dinov2Model(Dinov2Config(num_hidden_layers=options.layers)).eval()
    processor = BitImageProcessor(size={"shortest_edge": 256})
    for part in (model, processor):
        part.save_pretrained(folder / "model")
    encoder, model = everlearn.load(folder / "model"), model.to(device, dtype)

    def read(paths):
        return processor([Image.open(path) for path in paths], return_tensors="pt").pixel_values

    loader = DataLoader(
        files,
        options.batch,
        collate_fn=read,
        num_workers=os.cpu_count(),
        pin_memory=device.type == "cuda",
    )

    @torch.inference_mode()
    def peer():
        batches = (pixels.to(device, non_blocking=True).to(dtype) for pixels in loader)
        return torch.cat([model(pixels).pooler_output for pixels in batches]).cpu()

    seconds = best_seconds({"everlearn": lambda: encoder.encode(files), "transformers": peer}, 3)
    return {
        "machine": machine(),
        "images a second": {name: len(files) / taken for name, taken in seconds.items()},
        "times the peer's rate": seconds["transformers"] / seconds["everlearn"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=8192)
    parser.add_argument("--batch", type=int, default=128, help="for the peer")
    parser.add_argument("--layers", type=int, default=12)
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(compare(parser.parse_args(), Path(folder)), indent=1))
