import csv
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import cosines, make_trainer, stored, tiny

import everlearn
from everlearn.evaluation.health import measure_health
from everlearn.methods import METHODS
from everlearn.methods.heads import Queue


def first_loss(method, **options):
    trainer = make_trainer({"method": method, "method_options": options})
    batch = trainer.loader.batch(0)
    outputs = trainer.method(batch.views)
    return trainer.method, batch, outputs.projections, trainer.method.loss(batch, outputs)


def test_a_queue_keeps_the_newest():
    queue, vectors = Queue(5, 3, views=1), F.normalize(torch.randn(7, 3))
    queue.push([2 * vectors[:4]])
    queue.push([vectors[4:]])
    torch.testing.assert_close(queue.entries[0], vectors[[5, 6, 2, 3, 4]])


def test_simsiam_follows_its_formula():
    method, _, (a, b), terms = first_loss("simsiam")
    both = F.cosine_similarity(method.predictor(a), b) + F.cosine_similarity(method.predictor(b), a)
    assert terms["prediction"].item() == pytest.approx(-both.mean().item() / 2, abs=1e-5)


def test_simsiams_predictor_keeps_its_rate():
    trainer = make_trainer({"method": "simsiam", "method_options.predictor_lr_scale": 1})
    trainer.step(trainer.steps - 1)
    weight = trainer.method.predictor[0].weight
    rates = {
        any(w is weight for w in g["params"]): g["lr"]
        for g in trainer.optimizer.param_groups
        if g["adapt"]
    }
    assert rates[True] == pytest.approx(trainer.learning_rate(0))
    assert rates[False] < rates[True] / 10


def test_dino_follows_its_formula():
    method, batch, projections, terms = first_loss("dino", teacher_temperature=[0.04, 0.07])
    teacher = method.teacher(batch.views)
    student = [F.normalize(z) @ F.normalize(method.prototypes.weight).T / 0.1 for z in projections]
    pairs = [F.cross_entropy(student[n], (teacher[1 - n] / 0.04).softmax(1)) for n in (0, 1)]
    assert terms["assignment"].item() == pytest.approx(sum(pairs).item() / 2, rel=1e-4)
    method.after_step(0)
    torch.testing.assert_close(method.centre, 0.1 * torch.cat(teacher).mean(0))


def test_nnclr_follows_its_formula():
    method, _, projections, terms = first_loss("nnclr")
    (queue,), losses = method.queue.entries, []
    for z, other in (projections, projections[::-1]):
        neighbours = queue[torch.cdist(F.normalize(z), queue).argmin(1)]
        logits = neighbours @ F.normalize(method.predictor(other)).T / 0.1
        losses.append(-logits.log_softmax(1).diagonal().mean().item())
    assert terms["contrastive"].item() == pytest.approx(np.mean(losses), rel=1e-4)


@pytest.mark.parametrize("method", ["swav", "dino"])
def test_prototypes_wait_an_epoch_and_their_past_stays_put(method):
    trainer = make_trainer({"method": method})
    start = trainer.method.prototypes.weight.clone()
    for step in range(trainer.steps):
        assert torch.equal(trainer.method.prototypes.weight, start) == (step <= 4)
        trainer.step(step)
    assert torch.equal(trainer.method.alignment.past, start)


@pytest.mark.parametrize("method", METHODS)
def test_small_crops_enter_the_loss(method):
    trainer = make_trainer({"method": method, "image_size": 32, "views": {"small_crops": 2}})
    batch = trainer.loader.batch(0)
    assert [view.requires_grad_().shape[-1] for view in batch.views] == [32, 32, 16, 16]
    trainer.loader.batch = lambda _: batch
    assert ("distillation" in trainer.step(0)[0]) == (method != "supervised")
    assert all(view.grad.abs().sum() > 0 for view in batch.views)


def test_the_variance_term_stops_simsiam_collapsing_without_its_predictor():
    def spread(**terms):
        options = {"predictor": False, "batch_norm_output": False, "covariance": 0, **terms}
        changes = {
            "method": "simsiam",
            "method_options": options,
            "epochs": 20,
            "optimizer.lr": 0.02,
        }
        trainer = make_trainer(changes, has_past=False)
        outputs = [trainer.step(step)[1] for step in range(trainer.steps)]
        return measure_health(outputs[-1].projections[0]).spread

    assert spread(variance=0) < 0.05
    assert spread(variance=1) > 0.3


def test_supervised_training_meets_new_classes(tmp_path, photos):
    everlearn.train(photos, tmp_path / "run", settings=tiny("supervised"))
    shutil.copytree(photos / "class0", tmp_path / "new" / "another")
    everlearn.update(tmp_path / "run", tmp_path / "new", epochs=30)
    change = (
        stored(tmp_path / "run", 2)["method.classifier.bias"]
        - stored(tmp_path / "run", 1)["method.classifier.bias"]
    )
    assert change.argmax() == 4
    with pytest.raises(everlearn.EverlearnError, match="has no labels"):
        everlearn.update(tmp_path / "run", photos / "class0")


def test_branches_with_different_backbones(tmp_path, photos):
    settings = tiny("vicreg-branches") | {
        "image_size": 32,
        "method_options.second_backbone": "test_resnet",
    }
    run = everlearn.train(photos, tmp_path / "run", settings=settings)
    assert "distillation" in everlearn.update(run, photos).loss_terms
    assert stored(run.run, 2)["method.second_projector.0.weight"].shape == (32, 96)
    assert [everlearn.load(run, branch=n).encode(photos).shape[1] for n in (None, 1, 2)] == [
        512,
        32,
        32,
    ]


def test_images_learn_to_match_their_texts(tmp_path, photos, model_folder):
    paths = sorted(photos.rglob("*.png"))
    captions = [f"w{path.parent.name[-1]} w40" + " w41" * (n % 2) for n, path in enumerate(paths)]
    with (tmp_path / "pairs.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("image", "caption"), *zip(paths, captions, strict=True), (paths[0], "")]
        )
    settings = tiny("vicreg-branches") | {"method_options.text_model": str(model_folder("bert"))}
    run = everlearn.train(
        tmp_path / "pairs.csv",
        tmp_path / "run",
        settings=settings | {"optimizer.lr": 0.02},
        epochs=40,
    )
    assert (run.images, len(run.skipped)) == (48, 1)
    images, texts = (
        everlearn.load(run, branch=1).encode(paths),
        everlearn.load(run, branch=2).encode(captions),
    )
    assert np.mean(cosines(images, texts) > cosines(images, np.roll(texts, 12, axis=0))) > 0.85
    assert "distillation" in everlearn.update(run, tmp_path / "pairs.csv", epochs=1).loss_terms
