import numpy as np
import pytest
import torch
from helpers import TINY, assert_same, make_images, stored
from PIL import Image

import everlearn
from everlearn import EverlearnError
from everlearn.data.scenarios import cut_into_tasks
from everlearn.methods import METHODS
from everlearn.runs.defaults import resolve
from everlearn.runs.folder import RunFolder
from everlearn.runs.recipes import PACKAGED
from everlearn.training.learner import Learner

TRAIN, TEST = make_images(6, 12, seed=0), make_images(6, 10, seed=1)


def experiment(out, test=TEST, **options):
    return everlearn.experiment(
        "cifar100-quick", TRAIN, test, out, tasks=3, settings=TINY, **options
    )


@pytest.mark.parametrize("protocol", ["knn", "linear"])
def test_scores_equal_the_stand_alone_command(tmp_path, protocol):
    result = experiment(tmp_path / "run", protocol=protocol)
    assert result.protocol == protocol
    for version, row in enumerate(result.accuracy_matrix, start=1):
        alone = everlearn.evaluate(f"{result.run}@{version}", TRAIN, TEST, protocol=protocol)
        assert np.mean(row) == pytest.approx(alone.accuracy)


def test_probe_data_never_reaches_the_network(tmp_path):
    experiment(tmp_path / "a")
    experiment(tmp_path / "b", test=(255 - TEST[0], TEST[1]), protocol="knn")
    assert_same(stored(tmp_path / "a", 3), stored(tmp_path / "b", 3))
    counts = [
        t for name, t in stored(tmp_path / "a", 3).items() if name.startswith("0.1.num_batches")
    ]
    assert counts == [3 * 2 * 2]  # tasks, steps, views


def test_joint_training_is_one_task_on_everything(tmp_path):
    result = experiment(tmp_path / "run", strategy="joint")
    assert np.shape(result.accuracy_matrix) == (1, 3)
    assert (result.forgetting, result.forward_transfer) == (None, None)


def test_an_experiment_can_be_updated_afterwards(tmp_path):
    result = experiment(tmp_path / "run", scenario="data")
    assert result.tasks == ["all"]
    assert everlearn.update(result, TEST[0]).version == 4


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("recipe", PACKAGED)
def test_every_recipe_suits_every_method(recipe, method):
    assert resolve(recipe, {"method": method, "strategy": "finetune"}).settings.method == method


def test_options_override_a_recipe_file_and_its_base(tmp_path):
    (tmp_path / "mine.yaml").write_text("base: cifar100-paper\nepochs: 7\noptimizer: {trust: 1e-3}")
    settings = resolve(tmp_path / "mine.yaml", {"method": "byol", "optimizer.lr": 2}).settings
    assert (settings.epochs, settings.optimizer.trust, settings.optimizer.lr) == (7, 0.001, 2)
    assert settings.method_options["predictor_hidden"] == 4096


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "simclear"}, "Did you mean 'simclr'"),
        ({"backbone": "resnet81"}, "Unknown backbone.*--plugin"),
        ({"backbone": "resnet34", "image_size": 16}, "Raise --image-size"),
        ({"recipe": "cifar10"}, "Unknown recipe"),
        ({"epochs": 0}, "'epochs' cannot be 0"),
        ({"settings": {"optimiser.lr": 1}}, "Unknown setting 'optimiser'"),
        ({"settings": {"method_options.depth": 1}}, "Unknown setting 'method_options.depth'"),
        ({"settings": {"views.crop_area": [0.9, 0.1]}}, "crop_area must be"),
    ],
)
def test_impossible_settings(tmp_path, photos, options, message):
    with pytest.raises(EverlearnError, match=message):
        everlearn.train(photos, tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())


def test_a_vision_transformer_from_timm(tmp_path, photos):
    result = everlearn.train(
        photos, tmp_path / "run", settings=TINY, backbone="test_vit", image_size=32
    )
    assert everlearn.load(result).encode(photos).shape == (48, 64)


def test_widenets_recipe_stays_out_of_other_networks_recipes(tmp_path, photos):
    assert resolve("cifar100-paper", {"backbone": "widenet"}).settings.views.growth == (1,)
    (tmp_path / "own.yaml").write_text("methods: {simclr: {backbone: convnet}}")
    assert resolve(tmp_path / "own.yaml", {}).settings.optimizer.name == "adamw"

    options = {"backbone": "widenet", "epochs": 1, "strategy": "finetune"}
    run = everlearn.train(photos, tmp_path / "run", **options).run
    everlearn.update(run, photos, strategy="cassle")
    assert RunFolder(run).plan.tasks[-1].settings.strategy_options["views"] == 1


def test_the_untrained_network_is_scored_with_the_first_tasks_statistics(tmp_path, monkeypatch):
    real, scored = Learner.encoder, []
    monkeypatch.setattr(Learner, "encoder", lambda self: scored.append(self) or real(self))
    everlearn.experiment("demo", TRAIN, TEST, tmp_path / "run", tasks=3, settings=TINY)
    backbone = scored[0].method.backbone.cpu()
    first_task = TRAIN[0][cut_into_tasks("class", TRAIN, TEST, 3, None).tasks == 0]
    fit = backbone.inputs.settings.fit
    pixels = torch.from_numpy(np.stack([fit(Image.fromarray(image)) for image in first_task]))

    def normalise(images):
        return images * backbone.scale + backbone.shift

    convolution, norm = backbone.network[0][:2]
    maps = convolution(normalise(pixels.permute(0, 3, 1, 2) / 255))
    torch.testing.assert_close(norm.running_mean, maps.mean((0, 2, 3)), atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(norm.running_var, maps.var((0, 2, 3)), atol=1e-3, rtol=1e-3)
