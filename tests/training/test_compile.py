"""What a GPU needs of the step, checked by tracing it: one graph, traced once."""

from functools import partial

import pytest
import torch
from helpers import make_trainer

from everlearn.methods import METHODS
from everlearn.modalities import augmentation
from everlearn.strategies import STRATEGIES

LEFT_OUT = ("joint", "first-task", "pod")  # two step as finetune does; pod's hooks break the graph


@pytest.mark.parametrize(
    "changes",
    [
        *({"method": name} for name in METHODS if name != "simclr"),
        *({"strategy": name} for name in STRATEGIES if name not in LEFT_OUT),
        {"backbone": "test_resnet", "image_size": 32, "method": "byol", "strategy": "pnr"},
    ],
    ids=str,
)
def test_the_step_compiles_whole_and_once(changes, monkeypatch, float32):
    graphs = []

    def keep(graph, _):
        graphs.append(graph)
        return graph

    def whole(function, real=torch.compile, **_):
        return real(function, fullgraph=True, backend=keep)

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", whole)
    monkeypatch.setattr(augmentation, "_compiled_render", partial(whole, augmentation._render))
    compiled, plain = (make_trainer(changes | {"compile": flag}) for flag in (True, False))
    for step in (0, 1, compiled.steps - 1):
        torch.testing.assert_close(
            compiled.step(step)[0], plain.step(step)[0], rtol=0.01, atol=0.01
        )
    # The views and the losses; one more when prototypes thaw, or for views of remembered images.
    assert len(graphs) == 2 + bool({"swav", "dino", "lump"} & set(changes.values()))
