"""Any clip a user has, as mono samples at one rate."""

import io
import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from everlearn.data.audio_files import Block, check_duration, read_blocks
from everlearn.errors import UnreadableItem, first_line

SUFFIXES = {".wav", ".w64", ".flac", ".mp3", ".mp2", ".ogg", ".oga", ".opus", ".aif", ".aiff"}
SUFFIXES |= {".aifc", ".caf", ".au", ".m4a", ".m4b", ".aac", ".wma", ".amr", ".wv", ".mka", ".sph"}
SUFFIXES |= {".webm", ".mp4", ".3gp"}  # recorders and browsers save sound alone in these too
MOST_CHANNELS = 32
OPPOSED = -0.5
"""The correlation below which two channels would mostly cancel."""


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def decode_audio(item: Any, rate: int) -> np.ndarray:
    """Decode all of a path, bytes, (samples, their rate), or samples already at `rate`."""
    try:
        if isinstance(item, bytes | str | os.PathLike):
            with io.BytesIO(item) if isinstance(item, bytes) else Path(item).open("rb") as file:
                pieces = list(_mono_at(rate, read_blocks(file)))
        else:
            samples, own_rate = item if isinstance(item, tuple) else (item, rate)
            pieces = list(_mono_at(rate, _array_blocks(np.asarray(samples), own_rate)))
    except (OSError, ValueError, TypeError) as error:
        raise UnreadableItem(first_line(error)) from None
    if not any(map(len, pieces)):
        raise UnreadableItem("the clip is empty")
    return np.concatenate(pieces)


def _mono_at(rate: int, blocks: Iterable[Block]) -> Iterator[np.ndarray]:
    """Convert a block at a time, so that only the result is ever held whole."""
    import soxr

    for own_rate, run in groupby(blocks, lambda block: block.rate):
        mono = (_mix(block.samples) for block in run)
        if own_rate == rate:
            yield from mono
        else:
            resampler = soxr.ResampleStream(own_rate, rate, 1)
            yield from map(resampler.resample_chunk, mono)
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _mix(samples: np.ndarray) -> np.ndarray:
    """Average the channels, after inverting any that is in opposite phase to those before it."""
    if not np.isfinite(samples).all():
        raise UnreadableItem("some samples are NaN or infinite")
    total, *others = np.array(samples.T, np.float32, order="C")
    for channel in others:
        is_opposed = total @ channel < OPPOSED * np.linalg.norm(total) * np.linalg.norm(channel)
        total = total - channel if is_opposed else total + channel
    return total / samples.shape[1]


def _array_blocks(samples: np.ndarray, rate: float) -> Iterator[Block]:
    if samples.ndim == 1:
        samples = samples[:, None]
    elif samples.ndim != 2 or min(samples.shape) > MOST_CHANNELS:
        raise UnreadableItem(f"shape {samples.shape} is not samples, or samples by channels")
    elif samples.shape[0] < samples.shape[1]:
        samples = samples.T
    if samples.dtype not in (np.int16, np.int32) and samples.dtype.kind != "f":
        raise UnreadableItem(f"{samples.dtype} samples have no known scale; pass floats or int16")
    if not rate >= 1:
        raise UnreadableItem(f"{rate} is not a number of samples a second")
    check_duration(len(samples) / rate)
    full_scale = 1 if samples.dtype.kind == "f" else -float(np.iinfo(samples.dtype).min)
    for start in range(0, len(samples) if samples.size else 0, int(rate)):
        yield Block(samples[start : start + int(rate)] / full_scale, rate)
