"""Sound. A sample is a waveform, or a spectrogram without its padding; time comes first."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from everlearn.data.audio import decode_audio
from everlearn.errors import EverlearnError
from everlearn.modalities.base import Reading, Sequential

FRAME_SECONDS = 0.01
LEAST_SECONDS = 0.05
WAVEFORM_BUDGET, SPECTROGRAM_BUDGET = 16 * 16000, 3000
EXCERPT_SECONDS = 3
SPEEDS, MOST_DELAY, MOST_NOISE = (0.85, 1.15), 0.1, 0.1


class Extraction(Reading):
    extractor: dict[str, Any]
    """The configuration of a transformers feature extractor."""
    seconds: float
    """The most that the network hears at once."""
    frames: int | None = None
    """The length of a spectrogram. Unset, the network takes the waveform."""
    frequency_first: bool = False
    noise_unit: float = 1.0
    """What one unit of log energy, or the waveform's deviation, is in a sample."""


class AudioModality(Sequential):
    name = "audio"
    settings: Extraction
    chunk_size = 64
    items_per_job = 2  # a clip may be hours long

    def __init__(self, settings: Extraction) -> None:
        import transformers

        kind: Any = getattr(transformers, settings.extractor["feature_extractor_type"], object)
        if transformers.SequenceFeatureExtractor not in getattr(kind, "__mro__", ()):
            raise EverlearnError("The model's feature extractor is not one of transformers' own.")
        self.settings, self.extractor = settings, kind.from_dict(dict(settings.extractor))
        self.rate: int = self.extractor.sampling_rate
        self.example = np.zeros(self.rate // 4, np.float32)
        # A waveform network's first layer normalises over time, padding included.
        self.can_pad = settings.frames is not None
        self.batch_budget = SPECTROGRAM_BUDGET if settings.frames else WAVEFORM_BUDGET
        self.rows_per_frame = 1 if settings.frames else round(FRAME_SECONDS * self.rate)

    @classmethod
    def open(cls, settings: dict[str, Any], folder: Path) -> Self:
        return cls(Extraction.parse(settings))

    def decode(self, item: Any) -> np.ndarray:
        return decode_audio(item, self.rate)

    def split(self, content: np.ndarray) -> list[np.ndarray]:
        return np.array_split(content, math.ceil(len(content) / self._most_samples))

    @property
    def _most_samples(self) -> int:
        return round(self.settings.seconds * self.rate)

    def preprocess(self, content: np.ndarray) -> np.ndarray:
        missing = max(0, int(LEAST_SECONDS * self.rate) - len(content))
        waveform = np.pad(content[: self._most_samples], (0, missing))
        inputs = self.extractor(waveform, sampling_rate=self.rate, return_tensors="np")
        sample = np.asarray(inputs[self.extractor.model_input_names[0]][0], np.float32)
        if not self.settings.frames:
            return sample
        sample = sample[0] if sample.ndim == 3 else sample  # CLAP repeats it on a channel axis
        sample = sample.T if self.settings.frequency_first else sample
        # One row of the padding is kept, to pad with again.
        differing = np.flatnonzero((sample != sample[-1]).any(axis=1))
        return np.array(sample[: differing[-1] + 2 if len(differing) else 1])

    def view(self, content: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        import soxr

        changed = soxr.resample(content, self.rate, self.rate * rng.uniform(*SPEEDS))
        changed = np.pad(changed, (int(rng.uniform(0, MOST_DELAY) * self.rate), 0))
        noise = rng.standard_normal(len(changed), np.float32)
        return changed + noise * np.float32(rng.uniform(0, MOST_NOISE) * content.std())

    def excerpt(self, content: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        start = rng.integers(max(1, len(content) - EXCERPT_SECONDS * self.rate + 1))
        return content[start : start + EXCERPT_SECONDS * self.rate]

    def to_bytes(self, content: np.ndarray) -> bytes:
        return content.astype(np.float32).tobytes()

    def from_bytes(self, stored: bytes) -> np.ndarray:
        return np.frombuffer(stored, np.float32)

    @property
    def kept_shape(self) -> tuple[int, ...]:
        return (4 * EXCERPT_SECONDS * self.rate,)

    def length(self, sample: np.ndarray) -> int:
        return self.settings.frames or len(sample)

    def collate(self, samples: Sequence[np.ndarray]) -> np.ndarray:
        longest = max(map(self.length, samples))
        if self.settings.frames:
            return np.stack([np.pad(s, ((0, longest - len(s)), (0, 0)), "edge") for s in samples])
        return np.stack([np.pad(sample, (0, longest - len(sample))) for sample in samples])
