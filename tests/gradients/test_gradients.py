"""The engine against plain autograd, and the objectives against their formulas."""

import itertools

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from tiny_models import FAMILIES, items_for
from torch import nn

import everlearn
from everlearn.data.opening import open_data
from everlearn.encoders.folders import with_blocks
from everlearn.gradients.engine import Factors, Trace
from everlearn.gradients.features import gradients_for
from everlearn.gradients.objectives import OBJECTIVES
from everlearn.gradients.sketch import Sketch
from everlearn.gradients.views import delete_words, grid_crops, noise_and_shift
from everlearn.models.architecture import OWN

pytestmark = pytest.mark.usefixtures("float32")


@pytest.fixture
def open_encoder(model_folder, run):
    def opened(family):
        torch.manual_seed(0)
        if family == "timm vit":
            model = timm.create_model("test_vit", num_classes=0, img_size=32)
            return everlearn.load(model, preprocessing={"size": 32})
        if family == "named layer":
            layers = [
                nn.Conv2d(3, 6, 3, 2),
                nn.BatchNorm2d(6),
                nn.Tanh(),
                nn.Flatten(),
                nn.Linear(294, 9),
            ]
            return everlearn.load(nn.Sequential(*layers), layer="0", preprocessing={"size": 16})
        return everlearn.load(run if family == "run" else model_folder(family))

    return opened


def autograd_gradient(encoder, objective, views):
    """Through the whole network, a view at a time, with no hook and no padding."""
    runtime = encoder.network.eager
    weights = list(runtime.layer.requires_grad_().parameters())
    batches = [torch.from_numpy(encoder.inputs.collate([view])) for view in views]
    embeddings = torch.cat([runtime.backbone(batch) for batch in batches])
    parts = torch.autograd.grad(objective.loss(embeddings[None]), weights)
    runtime.layer.requires_grad_(False)
    return torch.cat([part.reshape(len(part), -1) for part in parts], dim=1)


def sketch_of(sketch, gradient):
    rotated = sketch.left.float().T @ gradient @ sketch.right.float()
    step = (rotated.shape[1] - len(rotated)) // 3
    return torch.cat([rotated.diagonal(n * step) for n in range(4)])


@pytest.mark.parametrize("family", [*FAMILIES, "timm vit", "run", "named layer"])
def test_batched_features_equal_autograd_one_sample_at_a_time(open_encoder, family):
    encoder = open_encoder(family)
    items = items_for(encoder.modality, 3)
    blocks = with_blocks(encoder, gradients_for(encoder.modality))
    blocks.gradients.remember_negatives(open_data(items, encoder.modality))
    found = dict(
        zip(
            blocks.blocks,
            torch.from_numpy(blocks.encode(items)).split(blocks.widths, 1),
            strict=True,
        )
    )
    for (name, objective), row in itertools.product(blocks.gradients.objectives.items(), (0, 2)):
        prepared = blocks.prepare(items[row])
        views = objective.views_of(prepared.contents[0], prepared.samples[0])
        expected = sketch_of(blocks.gradients.sketch, autograd_gradient(encoder, objective, views))
        assert (found[name][row] - expected.cpu() / expected.norm().item()).norm() < 0.01, name


def test_the_factors_are_the_exact_gradient(open_encoder):
    encoder = open_encoder("bert")
    objective = OBJECTIVES["kl"](encoder).to(encoder.network.eager.device)
    samples = [encoder.inputs.preprocess(text) for text in items_for("text")]
    trace = Trace(encoder.network.eager, samples, [OWN])
    (factors,) = trace.factors(objective.loss(trace.pooled[OWN][:, None]))
    gradients = factors.deltas.mT @ F.pad(factors.inputs, (0, 1), value=1)
    for position, gradient in zip(factors.positions, gradients, strict=True):
        expected = autograd_gradient(encoder, objective, [samples[position]])
        assert (gradient - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize(
    "family", [*sorted(FAMILIES.keys() - {"resnet", "wavlm", "dinov3"}), "timm vit"]
)
def test_the_layer_is_the_last_attention_output(open_encoder, family):
    runtime = open_encoder(family).network.eager
    last = runtime.backbone.stages[-1]
    (name,) = (n for n, module in last.named_modules() if module is runtime.layer)
    products = [n for n, m in last.named_modules() if isinstance(m, nn.Linear)]
    assert products.index(name) == len(products) - 3  # only the two feed-forward layers follow


@pytest.mark.parametrize("inputs", [96, 900])
def test_the_sketch_keeps_cosines(inputs):
    torch.manual_seed(0)
    deltas = torch.randn(40, 3, 96) + torch.randn(96)
    activations = torch.randn(40, 3, inputs) + torch.randn(inputs)
    exact = F.normalize((deltas.mT @ activations).flatten(1))
    sketched = F.normalize(Sketch(96, inputs, has_bias=False)(Factors([], deltas, activations)))
    assert (exact @ exact.T - sketched @ sketched.T).abs().mean() < 0.05


def test_losses_follow_the_papers_formulas(open_encoder):
    encoder = open_encoder("vit")
    kl, dino, simclr = (OBJECTIVES[name](encoder) for name in ("kl", "dino", "simclr"))
    x = torch.randn(12, 32, dtype=torch.float64)
    units = F.normalize(x)

    uniform = torch.full((768,), 1 / 768, dtype=torch.float64)
    divergence = F.kl_div((kl.head(units[0]) / 15).log_softmax(0), uniform, reduction="sum")
    assert kl.loss(x[None, :1]).item() == pytest.approx(divergence.item(), rel=1e-5)

    pairs = [
        F.cross_entropy(dino.student(student) / 0.1, (dino.teacher(teacher) / 0.07).softmax(0))
        for teacher, student in itertools.product(units[:2], units)
    ]
    assert dino.loss(x[None]).item() == pytest.approx(sum(pairs).item())

    simclr.negatives = F.normalize(torch.randn(7, 96, dtype=torch.float64))
    z, terms = F.normalize(simclr.head(x)), []
    for i in range(12):
        others = torch.cat([z[:i], z[i + 1 :]]) @ z[i] / 0.07
        terms.append(
            torch.cat([others, simclr.negatives @ z[i] / 0.07]).exp().sum().log() - others.mean()
        )
    assert simclr.loss(x[None]).item() == pytest.approx(sum(terms).item() / 12)


@pytest.mark.parametrize(("words", "left"), [(1, 1), (2, 1), (19, 18), (30, 27)])
def test_word_deletion(words, left):
    kept = delete_words(" ".join(map(str, range(words))), np.random.default_rng(0)).split()
    assert len(kept) == left
    assert kept == sorted(kept, key=int)


def test_grid_crops_and_audio_views():
    image = items_for("image")[0].resize((224, 224))
    crops = grid_crops(image, 224)
    assert len(crops) == 49
    last = image.crop((108, 108, 220, 220)).resize((224, 224))
    assert np.abs(crops[-1].astype(int) - np.asarray(last)).max() <= 2

    click = np.eye(50, 4, -20, dtype=np.float32)
    view = noise_and_shift(click, 1.0, 1, np.random.default_rng(1))
    assert 0 < abs(view[:, 0].argmax() - 20) <= 10
    assert 0 < np.median(view) < 0.1
    assert not view[-1].any()
