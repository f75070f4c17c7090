"""What can be told about an encoder without labels."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

LEAST_SPREAD = 0.01
LEAST_RANK = 1.5
FEWEST_TO_JUDGE_RANK = 16


@dataclass(frozen=True)
class Health:
    spread: float
    """Root mean square distance of unit vectors from their mean: 0 if all agree, at most 1."""
    effective_rank: float
    """exp of the entropy of the singular values (Roy and Vetterli 2007): directions in use."""
    collapsed: bool


def measure_health(vectors: Tensor) -> Health:
    unit = F.normalize(vectors.detach().cpu().double().nan_to_num(0, 0, 0))
    centred = unit - unit.mean(0)
    gram = centred @ centred.T if len(unit) < unit.shape[1] else centred.T @ centred
    spread = float((gram.trace() / len(unit)).sqrt())
    singular = torch.linalg.eigvalsh(gram).clamp(min=0).sqrt()
    rank = float(torch.special.entr(singular / singular.sum()).sum().exp()) if spread > 1e-6 else 0
    flat = rank < LEAST_RANK and len(unit) >= FEWEST_TO_JUDGE_RANK
    return Health(spread, rank, collapsed=spread < LEAST_SPREAD or flat)


def collapse_message(health: Health) -> str:
    return (
        f"The encoder has collapsed: it gives nearly the same vector for every input (spread "
        f"{health.spread:.3f}, effective rank {health.effective_rank:.1f}). Check that the inputs "
        "differ, then lower optimizer.lr or use --method simclr."
    )
