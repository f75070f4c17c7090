import math

import pytest
import torch
from reference_values import EXPECTED, inputs
from torch import nn

from everlearn.methods.heads import Teacher
from everlearn.settings import OptimizerSettings
from everlearn.training.optimizers import LARS, build_optimizer, learning_rate, orthogonalised


@pytest.mark.parametrize("seed", [0, 1])
def test_lars_matches_the_reference(seed):
    weight, *gradients, _ = inputs(seed)
    optimizer = LARS([weight.requires_grad_()], lr=0.3, weight_decay=1e-4, trust=0.02, clip=True)
    for weight.grad in gradients:
        optimizer.step()
    found = (weight.norm().item(), weight[0, 0].item())
    assert found == pytest.approx(EXPECTED["lars"][seed], rel=1e-6)


def test_lars_neither_scales_nor_decays_biases_and_zero_weights():
    layer = nn.Linear(2, 2)
    nn.init.zeros_(layer.weight)
    nn.init.ones_(layer.bias)
    settings = OptimizerSettings(name="lars", lr=0.5, weight_decay=0.3)
    optimizer = build_optimizer(layer, settings)
    layer.weight.grad, layer.bias.grad = torch.ones(2, 2), torch.ones(2)
    optimizer.step()
    assert layer.weight.eq(-0.5).all()
    assert layer.bias.eq(0.5).all()


def test_the_papers_schedule_changes_once_an_epoch():
    paper = OptimizerSettings(
        name="lars", lr=0.3, warmup_epochs=10, initial_lr=0.003, interval="epoch"
    )
    rates = [
        learning_rate(paper, step, 39, 500, 512)
        for step in (0, 38, 9 * 39, 10 * 39, 255 * 39, 19499)
    ]
    last = 0.3 * (1 + math.cos(math.pi * 489 / 490))
    assert rates == pytest.approx([0.003, 0.003, 0.6, 0.6, 0.3, last])


@pytest.mark.parametrize("steps", [1, 2, 20, 39])
def test_even_the_shortest_task_has_a_rate_to_learn_with(steps):
    assert learning_rate(OptimizerSettings(), steps // 2, steps, 1, 256) > 0


@pytest.mark.parametrize(("fraction", "momentum"), [(0, 0.9), (0.5, 0.95), (1, 1.0)])
def test_the_teacher_follows_at_a_cosine_momentum(fraction, momentum):
    student = nn.Linear(1, 1)
    nn.init.ones_(student.weight)
    teacher = Teacher([student], (0.9, 1.0))
    nn.init.zeros_(student.weight)
    teacher.follow(fraction)
    assert teacher.network[0].weight.item() == pytest.approx(momentum)


def test_lars_as_vicregs_authors_write_it():
    layer = nn.Linear(3, 2, bias=False)
    settings = OptimizerSettings(
        name="lars", lr=2, weight_decay=0.5, trust=0.001, clip=False, decay_first=True
    )
    before, layer.weight.grad = layer.weight.detach().clone(), torch.ones(2, 3)
    build_optimizer(layer, settings).step()
    update = 1 + 0.5 * before
    torch.testing.assert_close(
        layer.weight, before - 2 * 0.001 * before.norm() / update.norm() * update
    )


def test_orthogonalising_keeps_singular_vectors_and_levels_the_values():
    left, _, right = torch.linalg.svd(inputs(0)[0][:4, :9], full_matrices=False)
    values = torch.tensor([8, 4, 2, 1], dtype=left.dtype)
    core = left.T @ orthogonalised(left * values @ right) @ right.T
    torch.testing.assert_close(core, core.diag().diag())
    assert core.diag().tolist() == pytest.approx([1] * 4, abs=0.35)


@pytest.mark.parametrize("outputs", [4, 30])
def test_muon_equals_torchs_on_convolutions_and_adamw_elsewhere(outputs, float32):
    torch.manual_seed(0)
    layer = nn.Conv2d(2, outputs, 3)
    matrix, bias = (nn.Parameter(w.detach().clone()) for w in (layer.weight.flatten(1), layer.bias))
    settings = OptimizerSettings(name="muon", lr=0.1, weight_decay=1, muon_lr_scale=2)
    optimizers = [
        build_optimizer(layer, settings),
        torch.optim.Muon([matrix], 0.1, weight_decay=0.5, momentum=0.8, ns_steps=3),
        torch.optim.AdamW([bias], 0.1, (0.9, 0.95), weight_decay=0),
    ]
    for _ in range(3):
        layer.weight.grad, layer.bias.grad = map(torch.randn_like, (layer.weight, bias))
        matrix.grad, bias.grad = layer.weight.grad.flatten(1).clone(), layer.bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(layer.weight.flatten(1), matrix, atol=0.005, rtol=0)  # its bfloat16
    torch.testing.assert_close(layer.bias, bias)
