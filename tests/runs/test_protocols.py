"""The papers' probes, and their recipes on miniatures of the published layouts."""

import json
import pickle

import numpy as np
import pytest
from helpers import TINY, assert_same, make_images, stored, write_images
from PIL import Image

import everlearn
from everlearn.data.dataset import Reader
from everlearn.data.images import decode_image
from everlearn.data.opening import open_data
from everlearn.data.scenarios import cut_into_tasks
from everlearn.data.splits import few_labels
from everlearn.evaluation.augmented import probe_rate
from everlearn.settings import ProbeSettings

TRAIN, TEST = make_images(4, 20, seed=0), make_images(4, 10, seed=1)


def experiment(out, settings=None, **options):
    return everlearn.experiment(
        "cifar100-quick", TRAIN, TEST, out, tasks=2, settings=TINY | (settings or {}), **options
    )


def test_the_online_probe_learns_all_classes_and_leaks_nothing(tmp_path):
    online = experiment(tmp_path / "online", {"probe.lr": 0.03}, protocol="online", epochs=15)
    offline = experiment(tmp_path / "offline", protocol="knn", epochs=15)
    with_probe, without = stored(online.run, 2), stored(offline.run, 2)
    assert_same({name: with_probe[name] for name in without}, without)
    assert online.protocol_description == "online linear probe"
    assert online.average_accuracy > 70


def test_the_augmented_probe(tmp_path):
    settings = {"score_every_task": False, "probe": {"epochs": 10, "batch_size": 16, "lr": 1}}
    result = experiment(tmp_path / "run", settings, protocol="augmented", epochs=10)
    assert (result.versions, result.forgetting, len(result.random_accuracy)) == ([2], None, 2)
    assert result.average_accuracy > 70
    assert "version 2" in everlearn.report(result).read_text()
    assert [probe_rate(ProbeSettings(), epoch) for epoch in (59, 60, 80)] == pytest.approx(
        [0.1, 0.01, 0.001]
    )


def test_task_aware_few_label_and_transfer_scores_equal_evaluate(tmp_path, photos, other_photos):
    result = experiment(
        tmp_path / "run", transfer_train=photos, transfer_test=other_photos, protocol="knn"
    )
    assert (
        result.transfer_accuracy
        == everlearn.evaluate(result, photos, other_photos, protocol="knn").accuracy
    )
    scenario = cut_into_tasks("class", TRAIN, TEST, 2, None)
    second = [
        part.dataset.select(np.flatnonzero(part.columns == 1))
        for part in (scenario.train, scenario.test)
    ]
    assert (
        result.task_aware_matrix[-1][1]
        == everlearn.evaluate(result, *second, protocol="knn").accuracy
    )

    few = experiment(tmp_path / "few", label_fraction=0.1)
    alone = everlearn.evaluate(few, TRAIN, TEST, protocol="linear", label_fraction=0.1)
    assert (few.average_accuracy, alone.train_count) == (pytest.approx(alone.accuracy), 8)
    assert "on 10% of the labels" in few.protocol_description


def test_few_labels_keep_class_proportions():
    labels = np.repeat([0, 1, 2], [700, 200, 100])
    assert np.bincount(labels[few_labels(labels, None, 0.01)]).tolist() == [7, 2, 1]


def test_tasks_can_train_on_a_share_of_each_class(tmp_path):
    experiment(tmp_path / "run", {"task_fraction": 0.25})
    tasks = json.loads((tmp_path / "run/run.json").read_text())["tasks"]
    assert [task["images"] for task in tasks] == [10, 10]


def test_longer_on_a_fraction_of_the_data(tmp_path):
    experiment(tmp_path / "run", strategy="first-task")
    (task,) = json.loads((tmp_path / "run/run.json").read_text())["tasks"]
    assert (task["images"], task["settings"]["epochs"]) == (40, 4)


def write_cifar(folder, binary):
    folder.mkdir()
    (folder / ("fine_label_names.txt" if binary else "meta")).touch()
    for split, seed in (("train", 0), ("test", 1)):
        pixels, labels = make_images(5, 2, seed, side=32)
        planes = pixels.transpose(0, 3, 1, 2).reshape(10, -1)
        if binary:
            np.column_stack([labels * 0, labels, planes]).astype(np.uint8).tofile(
                folder / f"{split}.bin"
            )
        else:
            (folder / split).write_bytes(
                pickle.dumps({b"data": planes, b"fine_labels": labels.tolist()}, 2)
            )
    return folder


@pytest.mark.parametrize("binary", [False, True])
def test_cifars_own_files(tmp_path, binary):
    dataset = open_data(write_cifar(tmp_path / "cifar", binary), split="test")
    pixels, labels = make_images(5, 2, 1, side=32)
    assert np.array_equal([np.asarray(image) for _, image in Reader(dataset, decode_image)], pixels)
    assert dataset.labels == list(map(str, labels))


def test_a_pickle_cannot_run_code(tmp_path):
    class Harmless:
        def __reduce__(self):
            return print, ("ran",)

    (write_cifar(tmp_path / "cifar", False) / "train").write_bytes(pickle.dumps(Harmless()))
    with pytest.raises(everlearn.EverlearnError, match=r"asks to run builtins\.print"):
        open_data(tmp_path / "cifar")


MINIATURE = {
    "epochs": 1,
    "image_size": 64,
    "settings": {
        "probe.epochs": 1,
        "test_resize": 72,
        "method_options": {"hidden": [16], "width": 16},
    },
}


def test_the_cifar_recipe(tmp_path):
    data = write_cifar(tmp_path / "cifar-100-python", binary=False)
    result = everlearn.experiment("cifar100-paper", data, data, tmp_path / "run", tasks=2, epochs=1)
    weights = stored(result.run, 2)
    assert weights["conv1.weight"].shape == (64, 3, 3, 3)
    assert weights["strategy.predictor.0.weight"].shape == (2048, 2048)
    assert result.protocol == "online"


@pytest.mark.parametrize(("recipe", "tasks"), [("imagenet100-paper", 2), ("imagenet-vicreg", 1)])
def test_the_imagenet_recipes(tmp_path, recipe, tasks):
    for split in ("train", "val"):
        for n, (pixels, label) in enumerate(zip(*make_images(2, 2, seed=0, side=80), strict=True)):
            (folder := tmp_path / split / f"n0144076{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[:60]).save(folder / f"{folder.name}_{n}.JPEG")
    result = everlearn.experiment(
        recipe, tmp_path / "train", tmp_path / "val", tmp_path / "run", tasks=tasks, **MINIATURE
    )
    assert (result.protocol, np.shape(result.accuracy_matrix)) == ("augmented", (1, tasks))
    assert stored(result.run, tasks)["conv1.weight"].shape == (64, 3, 7, 7)


def test_the_domainnet_recipe(tmp_path):
    order = ["real", "quickdraw", "painting", "sketch", "infograph", "clipart"]
    for domain in order:
        paths = sorted(write_images(tmp_path / domain, classes=2, each=2, seed=0).rglob("*.png"))
        lines = [f"{path.relative_to(tmp_path)} {path.parent.name[-1]}\n" for path in paths]
        (tmp_path / f"{domain}_train.txt").write_text("".join(lines[::2]))
        (tmp_path / f"{domain}_test.txt").write_text("".join(lines[1::2]))
    data = (f"{tmp_path}/*_train.txt", f"{tmp_path}/*_test.txt")
    result = everlearn.experiment(
        "domainnet-paper", *data, tmp_path / "run", backbone="convnet", **MINIATURE
    )
    assert (result.tasks, result.versions) == (order, [6])
