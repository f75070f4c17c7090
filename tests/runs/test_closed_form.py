"""Runs whose versions end with a projection, or are nothing else."""

import shutil

import numpy as np
import pytest
import scipy.linalg
import torch
from helpers import TINY, cosines, make_images, write_images
from safetensors.torch import load_file
from sklearn.preprocessing import normalize
from tiny_models import make_texts, tone

import everlearn
from everlearn import EverlearnError
from everlearn.boosting import adapt
from everlearn.boosting.closed_form import SHAPES, generalised_eigenvectors, solve
from everlearn.boosting.statistics import Statistics, measure

pytestmark = pytest.mark.usefixtures("float32")


def make_clips(classes, each, seed):
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(classes), each)
    return [tone(300 * (1 + n) * rng.uniform(0.95, 1.05), 0.3) for n in labels], labels


MAKERS = {"dinov2": make_images, "bert": make_texts, "whisper": make_clips}


def noisy_classes(count, seed):
    """Classes in four directions, under far larger noise in four others that views also vary."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 4

    def draw():
        noise = torch.randn(count, 12, generator=generator) * torch.tensor([0.1] * 8 + [1.5] * 4)
        return torch.eye(4, 12)[labels] + noise

    return draw(), draw(), labels


def statistics_of(features, views):
    return measure(features, views, torch.arange(len(views)), [12])


def test_the_axes_are_scipys_generalised_eigenvectors():
    a, b = torch.randn(2, 40, 9, generator=torch.Generator().manual_seed(0))
    values, axes = generalised_eigenvectors(a.T @ a, b.T @ b, 4)
    expected, vectors = scipy.linalg.eigh(a.T @ a, b.T @ b)
    np.testing.assert_allclose(values, expected[::-1][:4], rtol=1e-4)
    np.testing.assert_allclose(axes.abs(), np.abs(vectors[:, ::-1][:, :4]), atol=1e-4)


def test_statistics_are_covariances_that_add_and_carry(tmp_path):
    features, views, _ = noisy_classes(200, seed=0)
    halves = statistics_of(features[:90], views[:90]) + statistics_of(features[90:], views[90:])
    np.testing.assert_allclose(halves.covariance, np.cov(features.T, bias=True), atol=1e-4)
    np.testing.assert_allclose(halves.views, (views - features).T @ (views - features), atol=1e-2)
    matrix, offset = torch.randn(12, 12), torch.randn(12)
    moved = halves.carried(matrix, offset)
    np.testing.assert_allclose(moved.mean, (features @ matrix + offset).mean(0), atol=1e-4)
    np.testing.assert_allclose(
        moved.covariance, np.cov((features @ matrix).T, bias=True), atol=1e-3
    )
    halves.as_task([12]).save(tmp_path / "sums")
    torch.testing.assert_close(Statistics.load(tmp_path / "sums").views, halves.as_task([12]).views)


def test_what_views_vary_is_removed_and_strange_items_keep_their_own_vector():
    features, views, _ = noisy_classes(2000, seed=0)
    projection = solve(statistics_of(features, views).as_task([12]), [12], SHAPES["image"], 3, 0.01)
    unseen, _, labels = noisy_classes(400, seed=1)

    def accuracy(vectors):
        similar = normalize(vectors) @ normalize(vectors).T - 9 * np.eye(len(vectors))
        return (labels[similar.argmax(1)] == labels).float().mean()

    assert accuracy(projection(unseen.numpy())) > accuracy(unseen.numpy()) + 0.03
    far = unseen.numpy() + 9
    np.testing.assert_allclose(projection(far)[:, 3:], normalize(far), atol=1e-5)


def test_a_small_task_counts_more_than_its_share_and_less_than_a_large_one():
    small, large = (statistics_of(*noisy_classes(n, 0)[:2]).as_task([12]) for n in (40, 4000))
    assert 0.02 < small.weight / large.weight < 0.2


@pytest.mark.parametrize("family", MAKERS)
def test_every_modality_learns_updates_and_upgrades_exactly(tmp_path, model_folder, family):
    model, run = shutil.copytree(model_folder(family), tmp_path / "model"), tmp_path / "run"
    first, second = MAKERS[family](4, 12, seed=0), MAKERS[family](4, 9, seed=1)
    result = everlearn.train(first, run, backbone=model)
    assert (result.version, result.images, result.steps) == (1, 48, 0)
    untouched = everlearn.load(model).encode(second[0])
    shutil.rmtree(model)
    np.testing.assert_array_equal(everlearn.load(f"{run}@0").encode(second[0]), untouched)
    assert not everlearn.drift(run, second[0]).drift

    index = everlearn.index(run, first, tmp_path / "index")
    assert everlearn.update(run, second[0]).default_version == 2
    upgraded = everlearn.upgrade(index, run)
    assert (upgraded.embedded, upgraded.mapped) == (0, 0)
    assert min(match.score for match in everlearn.search(index, first[0], 1).results) > 0.999
    assert sorted(path.name for path in run.iterdir() if path.is_dir()) == ["versions"]
    sums = load_file(run / "versions/2/sums.safetensors")
    assert all(48 not in tensor.shape and 36 not in tensor.shape for tensor in sums.values())


def test_an_update_comes_near_to_learning_everything_at_once(tmp_path, model_folder):
    (first, _), (second, _), (unseen, _) = (make_texts(6, 100, seed) for seed in range(3))
    everlearn.update(
        everlearn.train(first, tmp_path / "two", backbone=model_folder("bert")), second
    )
    everlearn.train(first + second, tmp_path / "one", backbone=model_folder("bert"))
    models = (tmp_path / "two", tmp_path / "one", model_folder("bert"))
    similar = [(v @ v.T).ravel() for v in (everlearn.load(m).encode(unseen[::6]) for m in models)]
    assert np.corrcoef(similar)[0, 1] > 0.97 > np.corrcoef(similar)[0, 2]


def test_large_data_is_taken_in_parts(tmp_path, model_folder, monkeypatch):
    sizes, real = [], adapt.measure
    monkeypatch.setattr(adapt, "PART", 50)
    monkeypatch.setattr(adapt, "measure", lambda x, *rest: sizes.append(len(x)) or real(x, *rest))
    result = everlearn.train(
        [*make_texts(4, 30, 0)[0], " "], tmp_path / "r", backbone=model_folder("bert")
    )
    assert (sizes, result.images, len(result.skipped)) == ([40, 40, 40], 120, 1)


def test_labels_are_used_only_when_asked(tmp_path, model_folder):
    (texts, labels), test = make_texts(6, 40, seed=0), make_texts(6, 20, seed=1)
    runs = [
        everlearn.train(data, tmp_path / str(n), backbone=model_folder("bert"), settings=settings)
        for n, (data, settings) in enumerate(
            [(texts, {}), ((texts, labels), {}), ((texts, labels), {"projection.labels": True})]
        )
    ]
    assert everlearn.load(runs[0]).identity == everlearn.load(runs[1]).identity
    without, _, using = (everlearn.evaluate(run, (texts, labels), test).accuracy for run in runs)
    assert using > without + 3
    assert "cannot be told without labels" in runs[0].verdict
    assert runs[2].verdict.startswith("It helped")


def test_a_version_that_harms_a_watched_set_is_not_the_default(tmp_path, model_folder):
    watched = write_images(tmp_path / "watched", 6, 30, seed=3)
    run = everlearn.train(watched, tmp_path / "run", backbone=model_folder("dinov2"), watch=watched)
    ruinous = {"projection.width": 2, "projection.own_weight": 0}
    noise = np.random.default_rng(0).integers(256, size=(300, 16, 16, 3), dtype=np.uint8)
    result = everlearn.update(run, noise, settings=ruinous)
    assert result.verdict.startswith("It did harm")
    assert (result.version, result.default_version) == (2, 1)
    assert everlearn.load(run).identity == everlearn.load(f"{run.run}@1").identity
    assert everlearn.update(run, watched).default_version == 3
    assert load_file(run.run / "versions/3/sums.safetensors")["count"] == 2 * 180


def test_settings_for_training_choose_the_network_or_are_refused(tmp_path, photos, model_folder):
    def method(**options):
        dry = everlearn.train(
            photos, tmp_path / "x", backbone=model_folder("vit"), dry_run=True, **options
        )
        return {choice.name: choice.value for choice in next(iter(dry.settings.values()))}["method"]

    assert (method(), method(epochs=1), method(method="byol")) == ("closed-form", "simclr", "byol")
    with pytest.raises(EverlearnError, match="'epochs' is for training a network"):
        method(method="closed-form", epochs=1)
    with pytest.raises(EverlearnError, match="pretrained --backbone"):
        everlearn.train(photos, tmp_path / "x", method="closed-form")


def test_a_network_from_scratch_ends_with_a_projection_that_remembers(
    tmp_path, photos, other_photos
):
    run = everlearn.train(photos, tmp_path / "run", settings=TINY | {"projection": {"width": 32}})
    everlearn.update(run, other_photos)
    encoder = everlearn.load(run)
    assert (encoder.width, encoder.unprojected.width) == (32, 512)
    assert load_file(run.run / "versions/2/sums.safetensors")["count"] == 48 + 24
    projected, own = (
        everlearn.evaluate(e, photos, other_photos) for e in (encoder, encoder.unprojected)
    )
    assert projected.accuracy >= own.accuracy


@pytest.mark.parametrize(
    ("family", "method", "strategy"),
    [
        ("bert", "simclr", None),
        ("bert", "byol", "er"),
        ("t5", "vicreg", "lump"),
        ("wav2vec2", "simclr", "lump"),
        ("whisper", "barlow", "der"),
    ],
)
def test_the_network_itself_trains_on_texts_and_clips(
    tmp_path, model_folder, family, method, strategy
):
    items = (make_texts if family in ("bert", "t5") else make_clips)(4, 4, seed=0)[0]
    options = {"method": method, "strategy": strategy, "epochs": 1, "batch_size": 8}
    settings = {"method_options": {"hidden": [16], "width": 16}}
    run = everlearn.train(
        items, tmp_path / "run", backbone=model_folder(family), settings=settings, **options
    )
    assert everlearn.update(run, items[::-1]).steps == 2
    before, after = (everlearn.load(f"{run.run}@{n}").unprojected.encode(items) for n in (0, 2))
    assert not np.array_equal(before, after)
    assert cosines(before, after).min() > 0.9


def test_deep_images_share_the_range_that_the_run_fixed(tmp_path, model_folder):
    images = 290 + make_images(4, 6, seed=0)[0].mean(3, dtype=np.float32) / 255 * 20
    run = everlearn.train(images[..., None], tmp_path / "run", backbone=model_folder("vit"))
    pair = [images[0], images[0] + 3]
    assert cosines(*everlearn.load(model_folder("vit")).encode(pair)[:, None]) > 0.9999
    assert cosines(*everlearn.load(run).encode(pair)[:, None]) < 0.99


def test_blank_frames_are_refused_and_nearly_blank_ones_drown_nothing(model_folder, tmp_path):
    images, run = make_images(4, 30, seed=0)[0], tmp_path / "run"
    everlearn.train(images, run, backbone=model_folder("dinov2"))
    with pytest.raises(EverlearnError, match="all the same"):
        everlearn.update(run, np.zeros_like(images))
    dark = np.random.default_rng(0).integers(0, 8, images.shape, np.uint8)
    assert everlearn.update(run, dark).version == 2
    first, both = (Statistics.load(run / f"versions/{n}/sums.safetensors") for n in (1, 2))
    assert both.weight < 5 * first.weight


def test_a_few_images_from_scratch_still_tell_others_apart(tmp_path):
    images = make_images(6, 5, seed=0)[0]
    everlearn.train(images[[0, 9]], tmp_path / "run", settings=TINY | {"projection": {}})
    assert np.linalg.matrix_rank(everlearn.load(tmp_path / "run").encode(images), 1e-4) > 10
