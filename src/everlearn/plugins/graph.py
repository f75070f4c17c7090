"""A user's network as JSON, from which it is built again without the user's code.

Each module becomes its children and the steps of its `forward`, as torch.fx traces them. Building
takes layers and operations only from the lists below, and no text is ever evaluated.
"""

import inspect
import json
import operator
import pickle
import random
from copy import deepcopy
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from everlearn.errors import EverlearnError

Graph = dict[str, Any]


def _named(home: Any, names: str, prefix: str = "") -> dict[str, Any]:
    return {prefix + name: getattr(home, name) for name in names.split()}


CONTAINERS = _named(nn, "Sequential ModuleList ModuleDict")
LAYERS = _named(
    nn,
    """Conv1d Conv2d ConvTranspose2d Linear BatchNorm1d BatchNorm2d GroupNorm InstanceNorm2d
    LayerNorm RMSNorm MaxPool2d AvgPool2d AdaptiveAvgPool2d AdaptiveMaxPool2d Flatten Identity
    Dropout Dropout2d ReLU ReLU6 LeakyReLU PReLU ELU GELU SiLU Mish Hardswish Hardsigmoid Sigmoid
    Tanh Softmax ZeroPad2d PixelUnshuffle""",
)
ON_TENSORS = """add sub mul div pow neg abs exp log sqrt rsqrt square clamp matmul mean sum std var
    amax amin flatten unflatten reshape permute transpose squeeze unsqueeze chunk split unbind relu
    sigmoid tanh softmax"""
METHODS = frozenset(f"{ON_TENSORS} view size dim contiguous expand repeat detach float".split())
ATTRIBUTES = ("shape", "ndim", "mT")
FUNCTIONS = {
    **_named(operator, "add sub mul truediv floordiv pow neg matmul getitem", "operator."),
    **_named(torch, f"{ON_TENSORS} cat stack einsum", "torch."),
    **_named(
        F,
        """relu leaky_relu gelu silu softmax normalize dropout pad interpolate linear conv2d
        layer_norm max_pool2d avg_pool2d adaptive_avg_pool2d scaled_dot_product_attention""",
        "functional.",
    ),
}


def describe(network: nn.Module, size: int) -> Graph | None:
    """Give the graph of an image network, if what it builds is seen to learn as `network` does."""
    try:
        with torch.random.fork_rng([]), torch.enable_grad():
            draws = _random_state()
            graph = json.loads(json.dumps(_describe(deepcopy(network))))
            if _random_state() != draws:  # a draw made while tracing would be fixed for ever
                return None
            (rebuilt := build(graph)).load_state_dict(network.state_dict())
            original = deepcopy(network).to(memory_format=torch.contiguous_format)
            torch.testing.assert_close(_trial(rebuilt, size), _trial(original, size))
    except Exception:  # tracing someone else's code can fail in any way
        return None
    return graph


def build(graph: Graph) -> nn.Module:
    """Make the network that a graph describes. Its weights are still to be loaded."""
    if "arguments" in graph:
        module = _listed(LAYERS, graph["kind"])(**_decoded(graph["arguments"], []))
    elif "steps" in graph:
        module = _class_named(graph["kind"])(graph)
    else:
        module = _listed(CONTAINERS, graph["kind"])()
    for name, child in graph["children"]:
        module.add_module(name, build(child))
    for name in graph["frozen"]:
        module.get_parameter(name).requires_grad_(False)
    return module


class Traced(nn.Module):
    """Stands in for a module of the user's own class, by following its steps."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._steps = graph["steps"]
        for name, shape in graph["parameters"]:
            self.register_parameter(name, nn.Parameter(torch.zeros(shape)))
        for name, shape in graph["buffers"]:
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, *inputs: Any) -> Any:
        values: list[Any] = []
        for kind, target, *operands in self._steps["training" if self.training else "evaluation"]:
            args, kwargs = _decoded(operands, values)
            if kind == "placeholder":
                value = inputs[len(values)]
            elif kind == "output":
                value = args[0]
            elif kind == "get_attr":
                value = dict([*self.named_parameters(), *self.named_buffers()])[target]
            elif kind == "call_module":
                value = self.get_submodule(target)(*args, **kwargs)
            elif kind == "call_method" and target in METHODS:
                value = getattr(Tensor, target)(*args, **kwargs)
            elif target == "getattr" and args[1] in ATTRIBUTES:
                value = getattr(*args)
            else:
                value = _listed(FUNCTIONS, target)(*args, **kwargs)
            values.append(value)
        return value


def _listed(known: dict[str, Any], name: str) -> Any:
    if name not in known:
        raise EverlearnError(
            f"The stored network uses '{name}', which this everlearn does not run. Upgrade it, or "
            "restore the run from a backup."
        )
    return known[name]


@cache
def _class_named(name: str) -> type[Traced]:
    """A network's stages are found by their class, so each original class needs its own."""
    return type(name, (Traced,), {})


class _OneLevel(fx.Tracer):
    proxy_buffer_attributes = True

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True


def _describe(module: nn.Module) -> Graph:
    kind, weights = type(module), list(module.named_parameters(recurse=False))
    graph = {
        "kind": kind.__name__,
        "children": [(name, _describe(child)) for name, child in module.named_children()],
        "frozen": [name for name, weight in weights if not weight.requires_grad],
    }
    if kind in CONTAINERS.values():
        return graph
    if kind in LAYERS.values():
        names = [name for name in inspect.signature(kind).parameters if hasattr(module, name)]
        arguments = {n: module.bias is not None if n == "bias" else vars(module)[n] for n in names}
        return graph | {"arguments": _encoded(arguments, [])}
    return graph | {
        "parameters": [(name, weight.shape) for name, weight in weights],
        "buffers": [(name, buffer.shape) for name, buffer in module.named_buffers(recurse=False)],
        "steps": {"training": _steps(module.train()), "evaluation": _steps(module.eval())},
    }


def _steps(module: nn.Module) -> list[Any]:
    nodes = list(_OneLevel().trace(module).nodes)
    names = {function: name for name, function in FUNCTIONS.items()} | {getattr: "getattr"}
    return [
        [n.op, names.get(n.target, n.target), *_encoded([n.args, n.kwargs], nodes)] for n in nodes
    ]


def _encoded(value: Any, nodes: list[fx.Node]) -> Any:
    """Spell out what JSON has no form for, under a key that no argument can be called."""
    if isinstance(value, fx.Node):
        return {"=step": nodes.index(value)}
    if isinstance(value, slice):
        return {"=slice": _encoded([value.start, value.stop, value.step], nodes)}
    if isinstance(value, dict):
        return {name: _encoded(part, nodes) for name, part in value.items()}
    if isinstance(value, tuple):
        return {"=tuple": _encoded(list(value), nodes)}
    if isinstance(value, list):
        return [_encoded(part, nodes) for part in value]
    return {"=ellipsis": None} if value is ... else value


def _decoded(value: Any, values: list[Any]) -> Any:
    match value:
        case {"=step": step}:
            return values[step]
        case {"=slice": parts}:
            return slice(*_decoded(parts, values))
        case {"=tuple": parts}:
            return tuple(_decoded(parts, values))
        case {"=ellipsis": _}:
            return ...
        case dict():
            return {name: _decoded(part, values) for name, part in value.items()}
        case list():
            return [_decoded(part, values) for part in value]
    return value


def _trial(network: nn.Module, size: int) -> list[Any]:
    """The outputs in both modes, the gradients and the state after one seeded pass."""
    torch.default_generator.manual_seed(0)
    images = torch.randn(3, 3, size, size)
    in_use, in_training = network.eval()(images[:2].clone()), network.train()(images)
    network.zero_grad()
    in_training.backward(torch.randn(in_training.shape))
    gradients = {name: weight.grad for name, weight in network.named_parameters()}
    return [in_use, in_training, gradients, network.state_dict()]


def _random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()))
