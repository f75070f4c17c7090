import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from everlearn.data.source import Source
from everlearn.hardware import choose_device
from everlearn.methods import METHODS
from everlearn.modalities.augmentation import Augmentation
from everlearn.modalities.loader import Loader
from everlearn.runs.defaults import for_network, resolve
from everlearn.settings import merge
from everlearn.training.learner import Learner
from everlearn.training.trainer import Trainer

TINY = {
    "backbone": "convnet",
    "image_size": 16,
    "epochs": 2,
    "batch_size": 16,
    "method_options": {"hidden": [32], "width": 32},
    "projection": {"enabled": False},
}


def tiny(method):
    """TINY, with only the options that the method has."""
    sizes = TINY["method_options"] | {
        "predictor_hidden": 32,
        "prototypes": 20,
        "queue": 40,
        "classes": 9,
    }
    known = METHODS[method].Options.model_fields
    return TINY | {
        "method": method,
        "method_options": {k: v for k, v in sizes.items() if k in known},
    }


def make_images(classes, each, seed, side=24):
    """Noisy stripes whose colour and direction depend on the class."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(classes), each)
    colours = np.random.default_rng(99).uniform(60, 200, (classes, 3))
    y, x = np.mgrid[:side, :side]
    images = []
    for label in labels:
        angle = np.pi * label / classes
        stripes = np.sin(x * np.cos(angle) + y * np.sin(angle) + rng.uniform(0, 6))[..., None]
        pixels = colours[label] + rng.normal(0, 25, 3) + 40 * stripes
        images.append((pixels + rng.normal(0, 12, pixels.shape)).clip(0, 255).astype(np.uint8))
    return np.stack(images), labels


def write_images(folder, classes, each, seed):
    for number, (pixels, label) in enumerate(zip(*make_images(classes, each, seed), strict=True)):
        (folder / f"class{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"class{label}" / f"{number:03}.png")
    return folder


def make_trainer(changes, has_past=True, recipe=None, default_heads=False):
    device = choose_device()
    base = {"image_size": 32} if default_heads else tiny(changes.get("method", "simclr"))
    settings = for_network(resolve(recipe, merge(base, changes)), 24, device).settings
    learner = Learner(settings)
    pixels, labels = make_images(4, 16, seed=0)
    source = Source(torch.from_numpy(pixels), np.ones(len(labels)), device)
    views = Augmentation.of(settings)
    rows = np.arange(len(labels))
    loader = Loader(source, rows, labels, views, settings.batch_size, 0, 2, settings.epochs)
    learner.begin_task(loader, has_past)
    return Trainer(learner, loader, settings)


def stored(run, version):
    folder = run / "versions" / str(version)
    return load_file(folder / "encoder.safetensors") | load_file(folder / "heads.safetensors")


def assert_same(first, second):
    """Bit for bit on a CPU. A GPU's kernels do not repeat themselves exactly."""
    tolerance = 0 if choose_device().type == "cpu" else 0.1
    torch.testing.assert_close(first, second, rtol=tolerance, atol=tolerance)


def vectors_in(index):
    """By id, each item's vector and whether it is only mapped."""
    from everlearn.indexing.index import Index
    from everlearn.indexing.states import MAPPED

    store = Index(index).store
    with store.reading() as db:
        ids, contents = zip(*db.execute("SELECT id, content FROM items ORDER BY id"), strict=True)
    rows, kinds = (current := store.states()[0]).find(np.array(contents))
    return list(ids), current.values[rows], (kinds == MAPPED).tolist()


def command(*arguments):
    return [sys.executable, "-m", "everlearn", *map(str, arguments)]


def run_command(*arguments):
    return subprocess.run(command(*arguments), capture_output=True, text=True, check=False)


def cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def interrupt_at(monkeypatch, task, step):
    real = Trainer.step

    def stopping(self, number):
        if (self.loader.task, number) == (task, step):
            monkeypatch.setattr(Trainer, "step", real)
            raise KeyboardInterrupt
        return real(self, number)

    monkeypatch.setattr(Trainer, "step", stopping)
    return pytest.raises(KeyboardInterrupt)
