"""What a GPU needs of the step, checked by tracing it: one graph, traced once."""

from functools import partial

import pytest
import torch
from helpers import make_trainer

from everlearn.methods import METHODS
from everlearn.strategies import STRATEGIES
from everlearn.views import images


@pytest.mark.parametrize(
    "changes",
    [
        *({"method": name} for name in METHODS if name != "simclr"),
        *({"strategy": name} for name in STRATEGIES if name not in ("joint", "first-task")),
        {"backbone": "resnet18", "method": "byol", "strategy": "pnr"},
    ],
    ids=str,
)
def test_the_step_is_one_graph_that_never_recompiles(changes, monkeypatch, float32):
    graphs = []

    def whole(function, real=torch.compile, **_):
        return real(
            function, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
        )

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", whole)
    monkeypatch.setattr(images, "_compiled_render", partial(whole, images._render))
    compiled, plain = (make_trainer(changes | {"compile": flag}) for flag in (True, False))
    for step in (0, 1, compiled.steps - 1):
        torch.testing.assert_close(
            compiled.step(step)[0], plain.step(step)[0], rtol=0.01, atol=0.01
        )
    assert len(graphs) == 2  # the views, and the losses
