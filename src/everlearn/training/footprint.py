"""A first guess at the batch that a GPU can train on. The loop halves one that is too large."""

import torch

from everlearn.hardware import choose_dtype, gpu_memory
from everlearn.ops.distributed.ranks import world_size

SMALLEST_BATCH = 8  # below it, a loss has too few rows to compare
VALUES_PER_PIXEL = 880  # as for ResNet-50: 21 GiB for 256 images of 224 px, in 16 bits
USABLE_SHARE = 0.9


def batch_that_fits(batch: int, side: int | None, device: torch.device) -> int:
    """Halve a batch of images until it should fit. Texts and clips have no `side`.

    Running out is not always an error: Windows and macOS may spill to slower memory instead.
    """
    if not side or not (memory := gpu_memory(device)):
        return batch
    per_image = side**2 * VALUES_PER_PIXEL * choose_dtype(device).itemsize
    while batch > SMALLEST_BATCH and batch * per_image > USABLE_SHARE * memory * world_size():
        batch //= 2
    return batch
