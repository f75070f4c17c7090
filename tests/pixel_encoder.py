"""An encoder that costs nothing, for tests that are about an index and not its vectors."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

import everlearn
from everlearn.ops.projection import Projection


@cache
def _coarse_pixels():
    network = torch.nn.Sequential(torch.nn.AvgPool2d(4), torch.nn.Flatten())
    return everlearn.load(network, preprocessing={"size": 16})


def pixel_encoder(seed):
    """Its features are an image's pixels at 4×4, and `seed` decides its projection."""
    matrix = np.random.default_rng(seed).normal(size=(48, 24)).astype(np.float32)
    return replace(_coarse_pixels(), projection=Projection(np.zeros(48, np.float32), matrix))
