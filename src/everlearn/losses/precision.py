"""Keep losses accurate under mixed precision."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def widen(value: Any) -> Any:
    if isinstance(value, Tensor) and value.is_floating_point():
        return value.to(torch.promote_types(value.dtype, torch.float32))
    return value


def full_precision(loss: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run a loss in at least float32. Its sums overflow float16 and cancel in bfloat16."""

    @wraps(loss)
    def widened(*args: Any, **kwargs: Any) -> Result:
        with torch.autocast(args[0].device.type, enabled=False):
            return loss(*map(widen, args), **kwargs)

    return widened
