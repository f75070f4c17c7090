"""VICReg and Barlow Twins with backward, beside lightly: python benchmarks/losses.py"""

import itertools
from functools import partial

import torch
from common import best_seconds, machine
from lightly.loss import BarlowTwinsLoss, VICRegLoss

from everlearn.hardware import PRECISIONS, choose_device, keep_freed_memory, mixed_precision
from everlearn.losses.redundancy import barlow_twins, invariance, variance_and_covariance


def vicreg(a, b):
    (variance_a, covariance_a), (variance_b, covariance_b) = map(variance_and_covariance, (a, b))
    return 25 * invariance(a, b) + 25 * (variance_a + variance_b) / 2 + covariance_a + covariance_b


def barlow(a, b):
    on_diagonal, off_diagonal = barlow_twins(a, b)
    return on_diagonal + 0.005 * off_diagonal


def with_backward(loss, a, b):
    """The inputs have the precision that a projector would give them."""
    with mixed_precision(a.device, a.dtype):
        value = loss(a, b)
    torch.autograd.grad(value, (a, b))
    return value.item()


def main():
    keep_freed_memory()
    torch.manual_seed(0)
    print(machine())
    print("| Loss | D | Precision | everlearn, ms | lightly, ms | Ratio | Error, ours | theirs |")
    print("|---|---|---|---|---|---|---|---|")
    losses = [("VICReg", vicreg, VICRegLoss()), ("Barlow Twins", barlow, BarlowTwinsLoss())]
    for (name, ours, theirs), width in itertools.product(losses, (2048, 8192)):
        a = torch.randn(256, width, device=choose_device())
        b = a + torch.randn_like(a)
        exact = theirs(a, b).item()
        for precision, dtype in PRECISIONS.items():
            inputs = [z.to(dtype).detach().requires_grad_() for z in (a, b)]
            work = {loss: partial(with_backward, loss, *inputs) for loss in (ours, theirs)}
            mine, peer = (1000 * s for s in best_seconds(work, 10 if width < 4096 else 2).values())
            errors = " | ".join(f"{abs(job() / exact - 1):.0e}" for job in work.values())
            times = f"{mine:.1f} | {peer:.1f} | {peer / mine:.1f}×"
            print(f"| {name} | {width} | {precision} | {times} | {errors} |")


if __name__ == "__main__":
    main()
