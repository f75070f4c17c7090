"""Audio backbones from transformers."""

import json
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.modalities.audio import FRAME_SECONDS, AudioModality, Extraction
from everlearn.models.architecture import Architecture
from everlearn.models.backbone import Output, mean_of
from everlearn.models.transformers_models import TransformersBackbone

WAVEFORM_SECONDS = 30.0
FRAME_OVERLAP = 0.015


class AudioBackbone(TransformersBackbone):
    inputs: AudioModality
    processor_class = "AutoFeatureExtractor"

    @staticmethod
    def extraction(extractor: Any) -> dict[str, Any]:
        """The family's settings for an AudioModality."""
        raise NotImplementedError

    @classmethod
    def describe(
        cls, model: Any, processor: Any, architecture: Architecture
    ) -> tuple[AudioModality, Architecture]:
        extractor = getattr(processor, "feature_extractor", processor)
        values = json.loads(extractor.to_json_string())
        values.pop("processor_class", None)
        settings = Extraction(extractor=values, **cls.extraction(extractor))
        return AudioModality(settings), architecture


def _covering(starts: Tensor, spectrograms: Tensor) -> Tensor:
    """For each spectrogram, which of the tokens that start at these frames hold some sound."""
    frames = torch.arange(spectrograms.shape[1], device=spectrograms.device)
    differs = (spectrograms != spectrograms[:, -1:]).any(2)
    return starts.to(frames.device) <= (frames * differs).amax(1, keepdim=True)


class WaveformBackbone(AudioBackbone):
    """wav2vec 2.0 and its kin. The vector is the mean of the last tokens."""

    needs_float32 = True  # in bfloat16, its vectors fall to a cosine of 0.93 with the true ones

    def __init__(self, network: Any, inputs: AudioModality, architecture: Architecture) -> None:
        # In training, these would draw from NumPy's global generator, which no seed of ours fixes.
        network.config.apply_spec_augment, network.config.layerdrop = False, 0.0
        super().__init__(network, inputs, architecture)

    @staticmethod
    def extraction(extractor: Any) -> dict[str, Any]:
        return {"seconds": WAVEFORM_SECONDS}

    def compute(self, batch: Tensor) -> Output:
        return Output(mean_of(self.network(batch)[0], None))


class WhisperBackbone(AudioBackbone):
    """The vector is the mean of the encoder's tokens that cover the clip."""

    @staticmethod
    def extraction(extractor: Any) -> dict[str, Any]:
        return {
            "seconds": extractor.chunk_length,
            "frames": extractor.nb_max_frames,
            "frequency_first": True,
            "noise_unit": 1 / (4 * math.log(10)),
        }

    def token_mask(self, batch: Tensor) -> Tensor:
        return _covering(torch.arange(0, batch.shape[1], 2), batch)

    def compute(self, batch: Tensor) -> Output:
        tokens = self.core(batch.transpose(1, 2))[0]
        return Output(mean_of(tokens, self.token_mask(batch)), tokens)


class ASTBackbone(AudioBackbone):
    """The Audio Spectrogram Transformer. The vector is the mean of its two leading tokens."""

    has_other_mean = True

    @staticmethod
    def extraction(extractor: Any) -> dict[str, Any]:
        return {
            "seconds": extractor.max_length * FRAME_SECONDS + FRAME_OVERLAP,
            "frames": extractor.max_length,
            "noise_unit": 1 / (2 * extractor.std) if extractor.do_normalize else 1,
        }

    def token_mask(self, batch: Tensor) -> Tensor:
        config, (_, frames, bins) = self.network.config, batch.shape
        starts = torch.arange(0, frames - config.patch_size + 1, config.time_stride)
        bands = (bins - config.patch_size) // config.frequency_stride + 1
        return F.pad(_covering(starts, batch).repeat(1, bands), (2, 0))

    def compute(self, batch: Tensor) -> Output:
        output = self.network(batch)
        return Output(output.pooler_output, output.last_hidden_state)


class ClapBackbone(AudioBackbone):
    """CLAP's audio tower, with its projection."""

    core_names = ("audio_model",)

    @staticmethod
    def extraction(extractor: Any) -> dict[str, Any]:
        frames = extractor.nb_max_samples // extractor.hop_length + 1
        return {
            "seconds": extractor.max_length_s,
            "frames": frames,
            "noise_unit": 10 / math.log(10),
        }

    def compute(self, batch: Tensor) -> Output:
        # A fusing model takes four copies, and its extractor marks a lone clip as long.
        fuses = self.core.config.enable_fusion
        is_longer = torch.full((len(batch), 1), fuses, device=batch.device)
        copies = batch[:, None].repeat(1, 4 if fuses else 1, 1, 1)
        pooled = self.core(input_features=copies, is_longer=is_longer).pooler_output
        return Output(self.network.audio_projection(pooled))


FAMILIES: dict[str, type[AudioBackbone]] = {
    "whisper": WhisperBackbone,
    "audio-spectrogram-transformer": ASTBackbone,
    "clap": ClapBackbone,
}


def audio_adapter(model: Any) -> type[AudioBackbone] | None:
    if hasattr(model, "audio_projection") and model.config.model_type == "clap_audio_model":
        return ClapBackbone
    is_waveform = model.main_input_name == "input_values" and hasattr(model, "feature_projection")
    return FAMILIES.get(model.config.model_type, WaveformBackbone if is_waveform else None)
