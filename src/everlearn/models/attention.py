"""Attention as two matrix products, on CPUs where that beats torch's fused kernel."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from everlearn.hardware import Substituted


def fastest_attention(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    """Choose attention's kernel. Without AMX, the fused bfloat16 one takes over twice as long."""
    is_slow = device.type == "cpu" and not torch.cpu.get_capabilities().get("amx_bf16")
    return product_attention() if is_slow and dtype == torch.bfloat16 else nullcontext()


def product_attention() -> Substituted:
    return Substituted(F.scaled_dot_product_attention, _attend)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if dropout_p or is_causal or enable_gqa:
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    # Keys are gathered by rows and transposed inside the product; a transposing copy is slow.
    scores = (query.contiguous() * scale) @ key.contiguous().mT
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.masked_fill(~attn_mask, torch.finfo(scores.dtype).min)
    elif attn_mask is not None:
        scores = scores + attn_mask
    return scores.softmax(-1) @ value
