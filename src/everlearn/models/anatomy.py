"""Find the stages and layers of a network that someone else wrote."""

import re
from collections.abc import Container

from torch import nn

from everlearn.errors import EverlearnError
from everlearn.models.convolution import PLAIN_CONVOLUTIONS
from everlearn.registry import unknown_name

ATTENTION = re.compile(r"attn|attention", re.IGNORECASE)
ATTENTION_OUTPUT = re.compile(
    r"(attn|attention)\.(\w+\.)?(proj|o_proj|out_proj|out_lin|o|wo|dense)$", re.IGNORECASE
)


def _has_factored_gradient(module: nn.Module) -> bool:
    if isinstance(module, nn.Conv2d) and type(module) in PLAIN_CONVOLUTIONS:
        padded_plainly = module.padding_mode == "zeros" and not isinstance(module.padding, str)
        return module.groups == 1 and padded_plainly
    return type(module) is nn.Linear


def find_layer(network: nn.Module, name: str | None, called: Container[str]) -> nn.Module | None:
    """Where to take gradients: the named layer, the last attention output, or the last product.

    A layer that a pass has not `called` only lends its weights, so its input cannot be seen.
    """
    modules = dict(network.named_modules())
    usable = [
        path
        for path, module in modules.items()
        if path in called and _has_factored_gradient(module)
    ]
    if name is None:
        attention = [path for path in usable if ATTENTION_OUTPUT.search(path)]
        in_blocks = [path for path in attention if re.search(r"\b\d+\.", path)]
        return modules[(in_blocks or usable)[-1]] if usable else None
    if name not in modules:
        raise unknown_name("layer", name, usable[-12:])
    if name not in usable:
        raise EverlearnError(
            f"The layer '{name}' is a {type(modules[name]).__name__}. Name a plain Linear or an "
            f"ungrouped Conv2d, such as one of: {', '.join(usable[-4:])}."
        )
    return modules[name]


def find_stages(network: nn.Module) -> list[nn.Module]:
    """The repeated stages, in order: the heaviest run of siblings of one class."""
    runs: list[list[nn.Module]] = [[]]
    for parent in network.modules():
        by_class: dict[type, list[nn.Module]] = {}
        for child in parent.children():
            if not isinstance(child, nn.ModuleList) and next(child.children(), None) is not None:
                by_class.setdefault(type(child), []).append(child)
        runs += [run for run in by_class.values() if len(run) > 1]
    return max(runs, key=lambda run: sum(w.numel() for block in run for w in block.parameters()))


def products_after_attention(block: nn.Module) -> list[nn.Module]:
    """A transformer block's attention output projection and its feed-forward layers."""
    names = [name for name, module in block.named_modules() if hasattr(module, "in_features")]
    chosen = [n for n in names if ATTENTION_OUTPUT.search(n) or not ATTENTION.search(n)]
    return [block.get_submodule(name) for name in chosen]
