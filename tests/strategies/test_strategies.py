"""Strategies' terms against their formulas, written out the slow way."""

from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import make_trainer, stored, tiny
from reference_values import inputs

import everlearn
from everlearn import EverlearnError
from everlearn.methods.base import Outputs, total
from everlearn.strategies.ewc import flat, trainable
from everlearn.strategies.memory import Reservoir

pytestmark = pytest.mark.usefixtures("float32")

A, B, PAST_A, PAST_B, _ = (tensor[:, :32].float() for tensor in inputs(0))
PRESENT, PAST = Outputs([A, B], [A, B]), Outputs([PAST_A, PAST_B], [PAST_A, PAST_B])


def distilled(method, strategy, **options):
    trainer = make_trainer({"method": method, "strategy": strategy, "strategy_options": options})
    trainer.model.cpu()
    return (
        trainer.method,
        trainer.strategy,
        lambda: trainer.strategy.distil(trainer.method, PRESENT, PAST),
    )


def assert_near(found, expected):
    assert float(found) == pytest.approx(float(expected), rel=1e-4)


def cos(a, b):
    return F.cosine_similarity(a, b, dim=-1)


def test_cassles_ablations():
    plain = distilled("vicreg", "cassle", predictor=False)[2]()["distillation"]
    swapped = distilled("vicreg", "cassle", predictor=False, swap_views=True)[2]()["distillation"]
    assert_near(plain, 12.5 * (F.mse_loss(A, PAST_A) + F.mse_loss(B, PAST_B)))
    assert_near(swapped, 12.5 * (F.mse_loss(A, PAST_B) + F.mse_loss(B, PAST_A)))


def test_cassle_on_one_view():
    trainer = make_trainer(
        {"method": "vicreg", "strategy_options": {"predictor": False, "views": 1}}
    )
    terms = trainer.strategy.distil(trainer.method, PRESENT, Outputs([PAST_A], [PAST_A]))
    assert_near(terms["distillation"], 25 * F.mse_loss(A, PAST_A))
    with pytest.raises(EverlearnError, match="views=2"):
        distilled("vicreg", "cassle", views=1, swap_views=True)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("byol", lambda p, z: -0.5 * (2 - 2 * cos(p, z).mean())),
        ("vicreg", lambda p, z: -23 * F.mse_loss(p, z)),
        ("barlow", lambda p, z: cos(p, z).mean()),
    ],
)
def test_pnr_pushes_away_from_the_other_past_view(method, expected):
    repulsion = distilled(method, "pnr", predictor=False)[2]()["repulsion"]
    assert_near(repulsion, (expected(A, PAST_B) + expected(B, PAST_A)) / 2)


def test_pnr_with_simclr():
    z, past, losses = torch.cat([A, B]), torch.cat([PAST_A, PAST_B]), []
    for i, anchor in enumerate(z):
        rivals = torch.cat([z[:i], z[i + 1 :], past[:i], past[i + 1 :]])
        pulls = cos(anchor, z[(i + len(A)) % len(z)]) + cos(anchor, past[i])
        losses.append(2 * (cos(anchor, rivals) / 0.1).logsumexp(0) - pulls / 0.1)
    assert total(distilled("simclr", "pnr", predictor=False)[2]()) == pytest.approx(
        np.mean(losses), rel=1e-4
    )


def test_pnr_with_moco():
    method, strategy, terms = distilled("mocov2plus", "pnr", predictor=False)
    method.keys = [A + 1, B + 1]

    def picks(queries, keys, view):
        negatives = torch.cat([method.queue.entries[view], strategy.queue.entries[view]])
        logits = torch.cat([cos(queries, keys)[:, None], cos(queries[:, None], negatives)], dim=1)
        return -(logits / 0.1).log_softmax(1)[:, 0].mean()

    expected = picks(A, B + 1, 1) + picks(A, PAST_A, 1) + picks(B, A + 1, 0) + picks(B, PAST_B, 0)
    assert_near(total(terms()), expected / 2)
    strategy.after_step()
    torch.testing.assert_close(strategy.queue.entries[1, : len(B)], F.normalize(PAST_B))


def test_pod_and_less_forget():
    method, strategy, _ = distilled("simclr", "pod")
    now, then = torch.randn(2, 3, 4, 5, 6)
    terms = strategy.distil(
        method, Outputs([A, B], [], [[now]] * 2), Outputs([PAST_A, PAST_B], [], [[then]] * 2)
    )

    def profile(image):
        both = torch.cat([image.square().sum(1).flatten(), image.square().sum(2).flatten()])
        return both / both.norm()

    distances = [torch.dist(profile(a), profile(b)) for a, b in zip(now, then, strict=True)]
    assert terms["pod"] == pytest.approx(5 * np.mean(distances), rel=1e-5)
    assert_near(terms["less_forget"], 1 - torch.cat([cos(A, PAST_A), cos(B, PAST_B)]).mean())


def test_ewc_weighs_drift_by_squared_gradients():
    trainer = make_trainer({"strategy": "ewc", "strategy_options": {"batches": 2}})
    method, before = trainer.method, deepcopy(trainer.method.state_dict())
    trainer.strategy.end_task(method, trainer.loader)
    torch.testing.assert_close(method.state_dict(), before)
    importance = 0
    for batch in map(trainer.loader.batch, range(2)):
        loss = total(method.loss(batch, method(batch.views)))
        importance += flat(torch.autograd.grad(loss, trainable(method))).square().sum().item() / 2
    for weight in trainable(method):
        weight.data += 0.01
    penalty = trainer.strategy.loss(method, None, None)["consolidation"]
    assert penalty.item() == pytest.approx(100 * importance * 0.01**2, rel=1e-3)


def test_a_reservoir_gives_every_image_the_same_chance():
    loader = make_trainer({}).loader
    loader.labels, counts = np.arange(64), np.zeros(64)
    for seed in range(150):
        reservoir = Reservoir(16, (16, 16, 3)).to(loader.source.device)
        rng = np.random.default_rng(seed)
        reservoir.offer(loader, np.arange(40), 0, rng)
        reservoir.offer(loader, np.arange(40, 64), 40, rng)
        counts[reservoir.labels.cpu()] += 1
    assert counts.reshape(4, 16).mean(1) / 150 == pytest.approx([0.25] * 4, abs=0.03)


def rehearsing(strategy):
    """A trainer whose memory holds a task of black images."""
    trainer = make_trainer({"strategy": strategy})
    pixels = trainer.loader.source.pixels
    original = pixels.clone()
    pixels.zero_()
    trainer.strategy.end_task(trainer.method, trainer.loader)
    if strategy == "lump":  # which remembers as it goes
        trainer.strategy.remember(trainer.loader)
    pixels.copy_(original)
    trainer.model.begin_task(trainer.loader, has_past=True)
    return trainer.method, trainer.strategy, trainer.loader.batch(0)


def test_er_appends_and_lump_blends():
    _, strategy, batch = rehearsing("er")
    replayed = strategy.prepare(batch)
    assert (len(replayed.labels), replayed.views[1][16:].max()) == (16 + 64, 0)
    assert torch.equal(replayed.views[1][:16], batch.views[1])

    _, strategy, batch = rehearsing("lump")
    blended = strategy.prepare(batch).views
    share = blended[0].sum() / batch.views[0].sum()
    assert 0 < share < 1
    torch.testing.assert_close(blended[1], share * batch.views[1])


def test_der_holds_past_images_to_their_features():
    method, strategy, batch = rehearsing("der")
    strategy.prepare(batch)
    assert strategy.loss(method.eval(), batch, None)["replay"].item() == pytest.approx(0, abs=1e-8)
    strategy.features += 2
    assert strategy.loss(method, batch, None)["replay"].item() == pytest.approx(0.4 * 4, rel=1e-3)


def test_only_strategies_that_say_so_keep_images(tmp_path, run, photos, capsys):
    assert everlearn.train(
        photos, tmp_path / "er", strategy="er", settings=tiny("simclr")
    ).keeps_images
    assert "keeps up to 500 of your items" in capsys.readouterr().err
    assert stored(tmp_path / "er", 1)["strategy.reservoir.pixels"][:48].float().mean() > 50
    assert not any(tensor.dtype == torch.uint8 for tensor in stored(run, 2).values())
    everlearn.update(tmp_path / "er", photos, strategy="ewc")
    assert "ewc protects only the tasks" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "supervised", "strategy": "cassle"}, "no distillation term"),
        ({"method": "supcon", "strategy": "lump"}, "no one label"),
        ({"method": "swav", "strategy": "pnr"}, "defined only for"),
        ({"method": "vicreg-branches", "strategy": "er"}, "not two branches"),
        ({"backbone": "test_vit", "strategy": "pod"}, "feature maps"),
        (
            {"method": "vicreg", "strategy": "pnr", "settings": {"strategy_options.repulsion": 25}},
            "no floor",
        ),
    ],
)
def test_senseless_pairs_are_refused_before_training(tmp_path, photos, options, message):
    with pytest.raises(EverlearnError, match=message):
        everlearn.train(photos, tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("method", "strategy"),
    [
        *((name, "cassle") for name in ("dino", "nnclr", "simsiam")),
        *((name, "pnr") for name in ("simclr", "mocov2plus", "vicreg", "barlow")),
        ("byol", "pod"),
    ],
)
def test_every_term_holds_in_half_precision_on_large_inputs(method, strategy, dtype):
    trainer = make_trainer({"method": method, "strategy": strategy})
    batch, generator = trainer.loader.batch(0), torch.Generator().manual_seed(0)
    vectors = 100 * torch.randn(2, 2, 16, 32, generator=generator) + 30
    maps = 100 * torch.rand(2, 2, 1, 16, 8, 4, 4, generator=generator)

    def terms(dtype):
        sides = (part.to(trainer.device, dtype) for part in (vectors, maps))
        now, past = (Outputs([*z], [*z], [*m]) for z, m in zip(*sides, strict=True))
        with torch.no_grad(), torch.autocast(trainer.device.type, dtype, dtype != torch.float32):
            found = trainer.method.loss(batch, now)
            found |= trainer.strategy.distil(trainer.method, now, past)
        return {name: value.item() for name, value in found.items()}

    assert terms(dtype) == pytest.approx(terms(torch.float32), rel=0.05, abs=0.01)
