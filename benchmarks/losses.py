"""VICReg and Barlow Twins with backward, beside lightly: python benchmarks/losses.py"""

from functools import partial

import torch
from common import best_seconds, machine
from lightly.loss import BarlowTwinsLoss, VICRegLoss

from everlearn.hardware import choose_device, keep_freed_memory, mixed_precision
from everlearn.losses.redundancy import barlow_twins, invariance, variance_and_covariance


def vicreg(a, b):
    (variance_a, covariance_a), (variance_b, covariance_b) = map(variance_and_covariance, (a, b))
    return 25 * invariance(a, b) + 25 * (variance_a + variance_b) / 2 + covariance_a + covariance_b


def barlow(a, b):
    on_diagonal, off_diagonal = barlow_twins(a, b)
    return on_diagonal + 0.005 * off_diagonal


def with_backward(loss, a, b, dtype):
    with mixed_precision(a.device, dtype):
        value = loss(a, b)
    torch.autograd.grad(value, (a, b))


def main():
    keep_freed_memory()
    torch.manual_seed(0)
    print(machine())
    print("| Loss | D | everlearn, ms | lightly float32 | lightly bf16 | Ratio | Difference |")
    print("|---|---|---|---|---|---|---|")
    for name, ours, theirs in [
        ("VICReg", vicreg, VICRegLoss()),
        ("Barlow Twins", barlow, BarlowTwinsLoss()),
    ]:
        for width in (2048, 8192):
            a = torch.randn(256, width, device=choose_device())
            a, b = a.requires_grad_(), (a.detach() + torch.randn_like(a)).requires_grad_()
            contenders = {
                "ours": partial(with_backward, ours, a, b, torch.bfloat16),
                "float32": partial(with_backward, theirs, a, b, torch.float32),
                "bf16": partial(with_backward, theirs, a, b, torch.bfloat16),
            }
            mine, *peer = (1000 * s for s in best_seconds(contenders, 16384 // width + 1).values())
            difference = abs(ours(a, b) / theirs(a, b) - 1).item()
            print(
                f"| {name} | {width} | {mine:.1f} | {peer[0]:.0f} | {peer[1]:.0f} | "
                f"{min(peer) / mine:.1f}× | {difference:.0e} |"
            )


if __name__ == "__main__":
    main()
