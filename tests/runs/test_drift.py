import shutil
from itertools import pairwise

import numpy as np
import pytest
import torch
from helpers import TINY, make_images, stored, write_images
from PIL import Image
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import everlearn
from everlearn import EverlearnError
from everlearn.data.opening import open_data
from everlearn.evaluation.shift import DataProfile, change_points, shift_between


def cloud(count, seed, offset=0.0):
    """Vectors whose variance lies mostly in a few directions, as embeddings' does."""
    noise = torch.randn(count, 64, generator=torch.Generator().manual_seed(seed))
    return noise / torch.arange(1, 65).sqrt() + 0.3 + offset * torch.arange(64).cos()


def like(count, seed):
    return np.random.default_rng(seed).permutation(make_images(4, count // 4, seed)[0])


def unlike(count, seed):
    return (like(count, seed) // 4)[..., :1].repeat(3, axis=3)


def test_p_values_are_uniform_when_nothing_has_changed():
    pairs = [
        (DataProfile.of(cloud(200, n)), DataProfile.of(cloud(40, 1000 + n))) for n in range(300)
    ]
    p_values = np.array([shift_between(*pair).p_value for pair in pairs])
    assert abs(np.mean(p_values < 0.5) - 0.5) < 0.1
    assert 0.01 < np.mean(p_values < 0.05) < 0.1


def test_a_stream_is_cut_where_it_changes_and_nowhere_else():
    assert change_points(cloud(900, 0), 32) == []
    points = change_points(torch.cat([cloud(150, 0), cloud(90, 1, 0.2), cloud(200, 2)]), 32)
    np.testing.assert_allclose(points, [150, 240], atol=5)


def test_drift_and_streams_need_no_old_images(tmp_path):
    run = everlearn.train(like(128, 0), tmp_path / "run", settings=TINY)
    assert not everlearn.drift(run, like(64, 1)).drift
    assert everlearn.drift(run, unlike(64, 1)).drift
    with pytest.raises(EverlearnError, match="too few"):
        everlearn.drift(run, like(8, 1))

    (frames := tmp_path / "frames").mkdir()
    for number, pixels in enumerate([*like(80, 2), *unlike(96, 3)]):
        Image.fromarray(pixels).save(frames / f"frame_{number}.png")
    result = everlearn.update(run, frames, stream=True)
    assert [(added.version, added.images) for added in result.added] == [(2, 80), (3, 96)]
    assert [t.version for t in everlearn.drift(run, unlike(64, 4)).tasks if not t.differs] == [3]
    assert [t.differs for t in everlearn.drift(run, like(64, 5)).tasks] == [True, False]


def test_an_update_is_compared_with_the_version_before(tmp_path, photos, other_photos, float32):
    watched = write_images(tmp_path / "watched", classes=8, each=6, seed=3)
    first = everlearn.train(photos, tmp_path / "run", settings=TINY, watch=watched)
    changes = everlearn.update(first, other_photos).changes
    assert [change.measure.split()[0] for change in changes] == [
        "Spread",
        "Effective",
        "Nearest",
        "Accuracy",
    ]
    neighbours, labels = KNeighborsClassifier(3, metric="cosine"), open_data(watched).labels
    for version, accuracy in ((1, changes[-1].before), (2, changes[-1].after)):
        vectors = everlearn.load(f"{first.run}@{version}").encode(watched)
        expected = cross_val_score(neighbours, vectors, labels, cv=LeaveOneOut()).mean()
        assert accuracy == pytest.approx(100 * expected)
    assert (first.changes[-1].before, first.changes[-1].after) == (None, changes[-1].before)

    shutil.rmtree(watched)
    assert everlearn.update(first, other_photos).changes[-1].after is None


def test_tensorboard_shows_the_metrics(tmp_path, photos):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    result = everlearn.train(photos, tmp_path / "run", settings=TINY | {"tensorboard": True})
    events = EventAccumulator(str(tmp_path / "run/tensorboard/version-1")).Reload()
    last = events.Scalars("terms/contrastive")[-1]
    assert (last.step, last.value) == (6, pytest.approx(result.loss_terms["contrastive"]))


def test_an_update_is_gentle_once_its_images_are_unlike_the_past(tmp_path):
    run = everlearn.train(like(128, 0), tmp_path / "run", settings=TINY, backbone="widenet").run
    for images in (like(64, 1), unlike(64, 2), unlike(64, 3)):
        everlearn.update(run, images)
    everlearn.update(run, unlike(64, 4), settings={"freeze_statistics": False})
    means = [stored(run, version)["0.1.running_mean"] for version in range(1, 6)]
    assert [torch.equal(a, b) for a, b in pairwise(means)] == [False, True, True, False]


def test_an_unreadable_frame_does_not_move_a_streams_cut(tmp_path, run):
    frames = [*like(80, 2), *unlike(96, 3)]
    frames.insert(10, tmp_path / "gone.png")
    result = everlearn.update(shutil.copytree(run, tmp_path / "run"), frames, stream=True, epochs=1)
    assert ([added.images for added in result.added], len(result.skipped)) == ([80, 96], 1)
