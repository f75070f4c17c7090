import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from scenes import COLOURS, NUMBERS, write_scenes
from sklearn.metrics import jaccard_score

import everlearn
from everlearn import EverlearnError
from everlearn.gradients.objectives.simclr import contrast
from everlearn.segmentation import features
from everlearn.segmentation.memory import class_shares, rarest
from everlearn.segmentation.pixels import half_a_patch_on, interleaved


def plain_layout(root, draw=NUMBERS.take):
    for seed, name in enumerate(("train", "test")):
        write_scenes(root / name / "images", root / name / "Masks", 4, seed, draw)
    return root / "test", root / "train"


@pytest.fixture
def segment(tmp_path, model_folder):
    def call(data, examples, model=None, **options):
        options = {"image_size": 128, "passes": 2, "overwrite": True} | options
        model = model or model_folder("dinov2")
        return everlearn.segment(model, data, examples, tmp_path / "out", **options)

    return call


@pytest.mark.parametrize(
    "options", [{}, {"features": "gradient"}, {"paper": True, "bank_size": 1024}]
)
def test_masks_are_written_at_full_size_and_scored_as_scikit_learn_does(tmp_path, segment, options):
    def with_void(places):
        return np.where(np.arange(50)[:, None] < 5, 255, NUMBERS[places]).astype(np.uint8)

    result = segment(*plain_layout(tmp_path, with_void), **options)
    ours, truth = (
        np.stack([Image.open(path) for path in sorted(folder.iterdir())])
        for folder in (result.out / "masks", tmp_path / "test/Masks")
    )
    expected = jaccard_score(truth[truth != 255], ours[truth != 255], average="macro")
    assert result.miou == pytest.approx(100 * expected)
    assert result.miou > 85
    assert result.bank_size == options.get("bank_size", result.bank_size)
    assert Image.open(result.out / "overlays/1_0.jpg").size == (90, 50)


@pytest.mark.parametrize(
    ("draw", "names"),
    [
        (lambda places: COLOURS.astype(np.uint8)[places], ["#2828c8", "#28c828", "#c82828"]),
        (lambda places: (255 * (places == 0)).astype(np.uint8), ["0", "255"]),
    ],
)
def test_coloured_and_black_and_white_masks(tmp_path, segment, draw, names, model_folder):
    result = segment(*plain_layout(tmp_path, draw), model=model_folder("resnet"))
    assert (list(result.iou), result.features) == (names, "plain")
    ours, truth = (
        np.array(Image.open(f / "1_0.png")) for f in (result.out / "masks", tmp_path / "test/Masks")
    )
    assert (ours == truth).mean() > 0.85


def test_the_published_layouts(tmp_path, segment):
    voc, ade = tmp_path / "VOC2012", tmp_path / "ADEChallengeData2016"
    (lists := voc / "ImageSets/Segmentation").mkdir(parents=True)
    for seed, (listed, part) in enumerate([("train", "training"), ("val", "validation")]):
        write_scenes(voc / "JPEGImages", voc / "SegmentationClass", 3 - seed, seed)
        (lists / f"{listed}.txt").write_text("".join(f"{seed}_{n}\r\n" for n in range(3 - seed)))
        write_scenes(ade / "images" / part, ade / "annotations" / part, 3 - seed, seed, np.uint8)
    for root, classes in ((voc, ["1", "4", "9"]), (ade, ["1", "2"])):
        result = segment(root, root, features="plain")
        assert (result.examples, result.count, list(result.iou)) == (3, 2, classes)


def test_bad_examples_are_named(tmp_path, segment):
    data, examples = plain_layout(tmp_path)
    (examples / "Masks/0_0.png").unlink()
    Image.new("L", (9, 9)).save(examples / "Masks/0_1.png")
    result = segment(data / "images", examples, features="plain")
    assert (result.miou, result.examples, result.count) == (None, 2, 4)
    assert [item.reason for item in result.skipped] == [
        "it has no mask",
        "it is 90×50, and its mask 9×9",
    ]
    with pytest.raises(EverlearnError, match="has no masks"):
        segment(data, examples / "images")


def test_the_memory_ignores_void_and_favours_rare_classes():
    mask = np.zeros((32, 32), int)
    mask[:4, :3], mask[:4, 3:8] = 7, 255
    mask[4:8, :2] = 7
    shares = class_shares(mask, np.array([0, 7]), 8)
    assert shares[[0, 1, 8, 9]].tolist() == [[0, 1], [0, 0], [0.5, 0.5], [1, 0]]
    kept = [rarest(shares, 8, np.random.default_rng(seed)).tolist() for seed in range(10)]
    assert all(0 in rows and 1 not in rows for rows in kept)


def test_patch_gradients_sum_to_autograds(model_folder, float32, monkeypatch):
    monkeypatch.setattr(features, "SHARE_KEPT", 1)
    encoder = everlearn.load(model_folder("dinov2"))
    tokens = features.PatchTokens(encoder, 32)
    sample, other = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
    gradients, seen = features.PatchGradients(tokens, tokens([other])[0]), []
    gradients.sketch.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    assert gradients([sample]).shape == (1, 16, 64)

    weight = tokens.runtime.layer.weight.requires_grad_()
    last = tokens.runtime.backbone.run(torch.from_numpy(sample[None])).tokens
    near = (F.normalize(last[0]) @ tokens([other])[0].T).topk(2).indices.flatten()
    loss = contrast(gradients.head(last), gradients.head(tokens([other])[0][near]), 1.0)
    terms = seen[0].deltas.mT @ seen[0].inputs
    torch.testing.assert_close(
        terms.sum(0), torch.autograd.grad(loss, weight)[0], rtol=1e-3, atol=1e-5
    )


def test_the_shifted_reading_lands_where_the_first_does():
    picture = np.zeros((64, 64, 3), np.float32)
    picture[20:36, 28:44] = 1

    def patch_means(pixels):
        return F.avg_pool2d(torch.from_numpy(pixels).permute(2, 0, 1), 8)

    mass = interleaved(patch_means(picture), patch_means(half_a_patch_on(picture, 8)))[0]
    places = 2 * (torch.arange(32) + 0.5)
    assert [float(mass.sum(n) @ places / mass.sum()) for n in (1, 0)] == pytest.approx([28, 36])


def test_smoothed_masks_give_their_two_classes(tmp_path, segment):
    def smoothed(places):
        small = Image.fromarray((255 * (places == 0)).astype(np.uint8)).reduce(2)
        return np.array(small.resize((90, 50), Image.Resampling.BILINEAR))

    result = segment(*plain_layout(tmp_path, smoothed))
    assert list(result.iou) == ["0", "255"]
    assert result.miou > 85


def test_each_mask_may_have_its_own_palette(tmp_path, segment):
    folders = plain_layout(tmp_path, lambda places: COLOURS.astype(np.uint8)[places])
    expected = segment(*folders).iou
    for turn, path in enumerate(sorted(tmp_path.glob("t*/Masks/*"))):
        Image.open(path).quantize(3).remap_palette(np.roll(range(3), turn).tolist()).save(path)
    assert segment(*folders).iou == expected


def test_a_mask_added_to_the_output_is_not_overwritten(tmp_path, segment):
    out = segment(*(folders := plain_layout(tmp_path))).out
    Image.new("L", (9, 9)).save(out / "masks/by-hand.png")
    with pytest.raises(EverlearnError, match=r"also holds 'masks/by-hand\.png'"):
        segment(*folders)


def test_an_output_inside_the_data_is_not_read_again(tmp_path, model_folder):
    data, examples = plain_layout(tmp_path)
    shots, options = data / "images", {"image_size": 64, "passes": 1, "overwrite": True}
    for _ in range(2):
        result = everlearn.segment(
            model_folder("dinov2"), shots, examples, shots / "seg", **options
        )
        assert (result.count, result.skipped) == (4, [])
