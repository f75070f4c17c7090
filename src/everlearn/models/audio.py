"""Audio encoders. A sample is the network's input, time first, without its padding."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from everlearn.data.audio import decode_audio
from everlearn.hardware import send
from everlearn.models.network import NetworkEncoder, Output, masked_mean

FRAME_SECONDS = 0.01
LEAST_SECONDS = 0.05


class AudioEncoder(NetworkEncoder):
    modality = "audio"
    chunk_size = 64
    most_seconds = 30.0
    noise_unit: float
    """What one unit of log energy, or the waveform's deviation, is in a sample."""
    rows_per_frame = 1

    def __init__(self, network: Any, extractor: Any, layer: str | None) -> None:
        super().__init__(network, layer)
        self.extractor = extractor
        self.rate: int = extractor.sampling_rate
        self.example = np.zeros(self.rate // 4, np.float32)

    def decode(self, item: Any) -> np.ndarray:
        waveform = decode_audio(item, self.rate)[: int(self.most_seconds * self.rate)]
        return np.pad(waveform, (0, max(0, int(LEAST_SECONDS * self.rate) - len(waveform))))

    def _extracted(self, waveform: np.ndarray) -> np.ndarray:
        inputs = self.extractor(waveform, sampling_rate=self.rate, return_tensors="np")
        return np.asarray(inputs[self.extractor.model_input_names[0]][0], np.float32)


class WaveformEncoder(AudioEncoder):
    """wav2vec 2.0 and its kin. The embedding is the mean of the last tokens."""

    batch_budget = 16 * 16000
    can_pad = False  # its first layer normalises over time, padding included, whatever the mask
    needs_float32 = True  # in bfloat16, its vectors fall to a cosine of 0.93 with the true ones
    noise_unit = 1.0

    def __init__(self, model: Any, extractor: Any, layer: str | None = None) -> None:
        if hasattr(model, "masked_spec_embed"):
            del model.masked_spec_embed  # only for training, and random if the checkpoint lacks it
        super().__init__(model, extractor, layer)
        self.rows_per_frame = round(FRAME_SECONDS * self.rate)

    def preprocess(self, content: np.ndarray) -> np.ndarray:
        return self._extracted(content)

    def forward(self, samples: Sequence[np.ndarray]) -> Output:
        return Output(masked_mean(self.network(send(np.stack(samples), self.device))[0], None))


class SpectrogramEncoder(AudioEncoder):
    """For networks that take a fixed number of frames. A sample's last row is its padding."""

    frames: int
    batch_budget = 3000

    def length(self, sample: np.ndarray) -> int:
        return self.frames

    def _trimmed(self, spectrogram: np.ndarray) -> np.ndarray:
        differing = np.flatnonzero((spectrogram != spectrogram[-1]).any(axis=1))
        return np.array(spectrogram[: differing[-1] + 2 if len(differing) else 1])

    def _covering(self, starts: np.ndarray, samples: Sequence[np.ndarray]) -> np.ndarray:
        """For each sample, which of the tokens that start at these frames hold some of it."""
        return starts < np.array([max(len(sample) - 1, 1) for sample in samples])[:, None]

    def _padded(self, samples: Sequence[np.ndarray]) -> Tensor:
        padded = [
            np.pad(sample, ((0, self.frames - len(sample)), (0, 0)), "edge") for sample in samples
        ]
        return send(np.stack(padded), self.device)


class WhisperEncoder(SpectrogramEncoder):
    """The embedding is the mean of the tokens that cover the clip."""

    noise_unit = 1 / (4 * math.log(10))

    def __init__(self, model: Any, extractor: Any, layer: str | None = None) -> None:
        super().__init__(model.get_encoder(), extractor, layer)
        self.frames, self.most_seconds = extractor.nb_max_frames, extractor.chunk_length

    def preprocess(self, content: np.ndarray) -> np.ndarray:
        return self._trimmed(self._extracted(content).T)

    def forward(self, samples: Sequence[np.ndarray]) -> Output:
        tokens = self.network(self._padded(samples).mT)[0]
        mask = send(self._covering(2 * np.arange(tokens.shape[1]), samples), self.device)
        return Output(masked_mean(tokens, mask), tokens, mask)


class ASTEncoder(SpectrogramEncoder):
    """The Audio Spectrogram Transformer. The embedding is the mean of its two leading tokens."""

    has_other_mean = True

    def __init__(self, model: Any, extractor: Any, layer: str | None = None) -> None:
        super().__init__(model, extractor, layer)
        self.frames, self.config = extractor.max_length, model.config
        self.most_seconds = self.frames * FRAME_SECONDS + LEAST_SECONDS
        self.noise_unit = 1 / (2 * extractor.std) if extractor.do_normalize else 1

    def preprocess(self, content: np.ndarray) -> np.ndarray:
        return self._trimmed(self._extracted(content))

    def forward(self, samples: Sequence[np.ndarray]) -> Output:
        output = self.network(self._padded(samples))
        starts = np.arange(0, self.frames - self.config.patch_size + 1, self.config.time_stride)
        covers = self._covering(starts, samples)
        bands = (output.last_hidden_state.shape[1] - 2) // len(starts)
        mask = np.pad(np.tile(covers, bands), ((0, 0), (2, 0)))
        return Output(output.pooler_output, output.last_hidden_state, send(mask, self.device))
