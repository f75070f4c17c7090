"""Any clip a user has, as mono samples at one rate."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from everlearn.errors import UnreadableItem, first_line

SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".m4a"}
MOST_CHANNELS = 32


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def decode_audio(item: Any, rate: int) -> np.ndarray:
    """Decode all of a path, bytes, (samples, their rate), or samples already at `rate`."""
    import soxr

    try:
        if isinstance(item, bytes | str | os.PathLike):
            samples, own_rate = _read(item)
        else:
            given, own_rate = item if isinstance(item, tuple) else (item, rate)
            samples = _from_array(np.asarray(given))
        if not samples.size:
            raise UnreadableItem("the clip is empty")
        if not np.isfinite(samples).all():
            raise UnreadableItem("some samples are NaN or infinite")
        mono = samples.mean(axis=1, dtype=np.float32)
        return mono if own_rate == rate else soxr.resample(mono, own_rate, rate)
    except (OSError, ValueError, TypeError) as error:
        raise UnreadableItem(first_line(error)) from None


def _read(item: bytes | str | os.PathLike[str]) -> tuple[np.ndarray, int]:
    import soundfile  # it needs libsndfile, which images and texts do not

    with io.BytesIO(item) if isinstance(item, bytes) else Path(item).open("rb") as stream:
        if not stream.read(1):
            raise UnreadableItem("the file is empty")
        stream.seek(0)
        try:
            with soundfile.SoundFile(stream, "r") as file:
                return file.read(-1, "float32", always_2d=True), file.samplerate
        except soundfile.LibsndfileError as error:
            reason = error.error_string.rstrip(".")
            raise UnreadableItem(f"not readable as WAV, FLAC, MP3 or OGG ({reason})") from None


def _from_array(samples: np.ndarray) -> np.ndarray:
    if samples.ndim == 1:
        samples = samples[:, None]
    elif samples.ndim != 2 or min(samples.shape) > MOST_CHANNELS:
        raise UnreadableItem(f"shape {samples.shape} is not samples, or samples by channels")
    elif samples.shape[0] < samples.shape[1]:
        samples = samples.T
    if samples.dtype in (np.int16, np.int32):
        return samples / -float(np.iinfo(samples.dtype).min)
    if samples.dtype.kind != "f":
        raise UnreadableItem(f"{samples.dtype} samples have no known scale; pass floats or int16")
    return samples
