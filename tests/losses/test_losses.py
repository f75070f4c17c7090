from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from reference_values import EXPECTED, inputs

from everlearn.losses.contrastive import cosine_distance, info_nce
from everlearn.losses.prototypes import sinkhorn, soft_cross_entropy
from everlearn.losses.redundancy import barlow_twins, variance_and_covariance
from everlearn.methods import METHODS, Outputs
from everlearn.methods.base import other_views, total
from everlearn.methods.prototypes import cosines


def method(name, **options):
    kind = METHODS[name]
    return kind(SimpleNamespace(width=2), kind.Options(hidden=(), width=2, **options))


def own_loss(name, **options):
    return lambda a, b, *_: total(method(name, **options).loss(None, Outputs([], [a, b])))


def swav(a, b, _c, _d, prototypes):
    scores = [cosines(z, prototypes, 1) for z in (a, b)]
    targets = [sinkhorn(own, 0.05, 3) for own in scores]
    return other_views(partial(soft_cross_entropy, temperature=0.1), scores, targets)


def supcon(a, b, *_):
    batch = SimpleNamespace(labels=torch.arange(len(a)) % 3)
    return total(method("supcon").loss(batch, Outputs([], [a, b])))


LOSSES = {
    "swav": swav,
    "supcon": supcon,
    "moco_one_direction": lambda a, b, _c, _d, queue: info_nce(a, b, F.normalize(queue), 0.2),
    "vicreg_official": own_loss("vicreg"),
    "vicreg_cassle": own_loss("vicreg", variance=50),
    "barlow": own_loss("barlow"),
    "simclr": own_loss("simclr", temperature=0.2),
    "byol_one_direction": lambda a, b, *_: cosine_distance(a, b),
    "cassle_contrastive": lambda a, b, c, d, _: method("simclr", temperature=0.2).align(
        [a, b], [c, d]
    ),
}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", LOSSES)
def test_loss_and_gradient_match_the_reference(name, seed):
    a, *others = inputs(seed)
    loss = LOSSES[name](a.requires_grad_(), *others)
    loss.backward()
    found = (loss.item(), a.grad.norm().item(), a.grad[0, 0].item())
    assert found == pytest.approx(EXPECTED[name][seed], rel=1e-6)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", LOSSES)
def test_half_precision_stays_near_float32_on_large_inputs(name, dtype):
    generator = torch.Generator().manual_seed(0)
    tensors = list(100 * torch.randn(5, 64, 512, generator=generator) + 30)
    halves = [tensor.to(dtype).requires_grad_() for tensor in tensors]
    with torch.autocast("cpu", dtype):
        loss = LOSSES[name](*halves)
    assert loss.item() == pytest.approx(LOSSES[name](*tensors).item(), rel=0.01)


@given(st.integers(2, 20), st.integers(2, 40), st.integers(0, 99))
def test_gram_form_equals_the_plain_formulas(count, width, seed):
    generator = torch.Generator().manual_seed(seed)
    a, b = torch.randn(2, count, width, dtype=torch.float64, generator=generator).requires_grad_()
    off = 1 - torch.eye(width)
    units = [(z - z.mean(0)) / (z.var(0, correction=0) + 1e-5).sqrt() for z in (a, b)]
    plain = (torch.cov(a.T) * off).square().sum() / width
    plain = plain + (units[0].T @ units[1] / count * off).square().sum()
    fast = variance_and_covariance(a)[1] + barlow_twins(a, b)[1]
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(
        torch.autograd.grad(fast, (a, b)), torch.autograd.grad(plain, (a, b))
    )


def test_distillation_terms_follow_the_authors_code():
    a, b, c, d, _ = inputs(0)
    mse = ((a - c).square().mean() + (b - d).square().mean()) / 2
    torch.testing.assert_close(method("vicreg").align([a, b], [c, d]), 25 * mse)
    both = method("barlow").align([a, a], [b, b]).item()
    assert both == pytest.approx(EXPECTED["barlow"][0][0], rel=1e-6)
