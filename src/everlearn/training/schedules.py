"""The learning rate as a function of the step. Every task starts it again."""

import math

from everlearn.settings import OptimizerSettings

REFERENCE_BATCH = 256
DEFAULT_WARMUP_SHARE = 0.05


def peak_rate(settings: OptimizerSettings, batch_size: int) -> float:
    ratio = batch_size / REFERENCE_BATCH
    return settings.lr * (math.sqrt(ratio) if settings.name in ("adamw", "muon") else ratio)


def learning_rate(
    settings: OptimizerSettings, step: int, steps_per_epoch: int, epochs: int, batch_size: int
) -> float:
    """A line from `initial_lr` whose last tick is at the peak, then half a cosine to `final_lr`."""
    peak = peak_rate(settings, batch_size)
    ticks_per_epoch = steps_per_epoch if settings.interval == "step" else 1
    tick, ticks = step * ticks_per_epoch // steps_per_epoch, epochs * ticks_per_epoch
    if settings.warmup_epochs is None:
        warmup = int(DEFAULT_WARMUP_SHARE * ticks)
    else:
        warmup = int(settings.warmup_epochs * ticks_per_epoch)
    if tick < warmup - 1:
        return settings.initial_lr + (peak - settings.initial_lr) * tick / (warmup - 1)
    if tick < warmup:
        return peak
    cosine = (1 + math.cos(math.pi * (tick - warmup) / (ticks - warmup))) / 2
    return settings.final_lr + (peak - settings.final_lr) * cosine
