"""segment: a class for every pixel, from example images and their masks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from everlearn import storage
from everlearn.data.dataset import Skipped, warn_of_skipped
from everlearn.data.images import sampled_range
from everlearn.data.legend import COLOURED, NO_CLASS, VOID, Legend
from everlearn.data.masks import Scenes, open_scenes
from everlearn.data.opening import Data, warn_of_overlap
from everlearn.encoders.loading import Model, load
from everlearn.errors import EverlearnError
from everlearn.evaluation.overlap import Overlap
from everlearn.progress import progress
from everlearn.segmentation import drawing, voting
from everlearn.segmentation.segmenter import Options, Segmenter
from everlearn.storage import Format, PathLike, as_path

SEGMENTS_FORMAT = Format(
    "everlearn segmentation",
    "segmentation.json",
    version=1,
    entries=("masks", "overlays"),
    is_final=True,
)
MOST_CLASSES = 256


@dataclass(frozen=True)
class SegmentResult:
    out: Path
    count: int
    miou: float | None
    iou: dict[str, float]
    features: str
    examples: int
    bank_size: int
    rule: voting.Rule
    skipped: list[Skipped]


def segment(
    model: Model, data: Data, examples: PathLike, out: PathLike, options: Options, overwrite: bool
) -> SegmentResult:
    """Write a mask and an overlay for each image of `data`, and score them if it has masks."""
    storage.check_output(folder := as_path(out), overwrite, SEGMENTS_FORMAT)
    known, asked = open_scenes(examples, "train"), open_scenes(data, "test")
    rows, unmasked = _chosen_examples(known, options.shots)
    known, asked = _read_alike(known, rows, asked)
    rows, classes, unreadable = _find_classes(known, rows)
    if any(asked.masks):
        warn_of_overlap(known.images.select(rows), asked.images)
    if (encoder := load(model)).modality != "image" or encoder.gradients:
        raise EverlearnError(
            "segment needs an image model that takes no gradients. Choose another."
        )
    segmenter = Segmenter(
        encoder, lambda: (s for _, s in known.reader(rows)), len(rows), classes, options
    )

    overlap, reader, count = Overlap(), asked.reader(range(len(asked.images))), 0
    with (
        storage.replacing(folder, overwrite, SEGMENTS_FORMAT) as draft,
        progress("Segmenting", len(asked.images), "images") as reach,
    ):
        stems = _output_stems(asked.names)
        for row, scene in reader:
            places = segmenter(scene.image)
            _save(drawing.mask_picture(places, classes), draft / "masks" / f"{stems[row]}.png")
            _save(
                drawing.overlay(scene.image, places, classes),
                draft / "overlays" / f"{stems[row]}.jpg",
            )
            if scene.mask is not None:
                counts = (scene.mask != NO_CLASS) & ((scene.mask != VOID) | (VOID in classes))
                overlap.add(classes[places][counts], scene.mask[counts])
            count += 1
            reach(row + 1)
        iou = {_class_name(value): score for value, score in overlap.by_class().items()}
        SEGMENTS_FORMAT.write(
            draft, {"classes": list(map(_class_name, classes.tolist())), "iou": iou}
        )
    warn_of_skipped(skipped := unmasked + unreadable + reader.skipped)
    return SegmentResult(
        out=folder,
        count=count,
        miou=float(np.mean(list(iou.values()))) if iou else None,
        iou=iou,
        features=options.features,
        examples=len(rows),
        bank_size=len(segmenter.voter.values),
        rule=segmenter.rule,
        skipped=skipped,
    )


def _chosen_examples(known: Scenes, shots: int | None) -> tuple[list[int], list[Skipped]]:
    """The rows to learn from, and the images that have no mask."""
    rows = [row for row, mask in enumerate(known.masks) if mask]
    if not rows:
        raise EverlearnError(
            f"{known.images.name} has no masks. Give a folder with images/ beside masks/, where "
            "files have the same names, or one in the Pascal VOC or ADE20K layout."
        )
    skipped = [
        Skipped(known.images.ids[n], "it has no mask") for n, m in enumerate(known.masks) if not m
    ]
    return sorted(np.random.default_rng(0).permutation(rows)[:shots].tolist()), skipped


def _read_alike(known: Scenes, rows: list[int], asked: Scenes) -> tuple[Scenes, Scenes]:
    """Give both sets one meaning for their masks' values, and one range for their pixels."""
    legend = Legend.of(known.masks_at(rows) + asked.masks_at(range(len(asked.masks))))
    value_range = sampled_range(known.images.select(rows))
    return (
        replace(known, legend=legend, value_range=value_range),
        replace(asked, legend=legend, value_range=value_range),
    )


def _find_classes(known: Scenes, rows: list[int]) -> tuple[list[int], np.ndarray, list[Skipped]]:
    """The rows that can be read with their masks, the classes in those, and the rest."""
    reader, usable, values = known.reader(rows), [], set[int]()
    for place, scene in reader:
        usable.append(rows[place])
        values |= set(np.unique(np.asarray(scene.mask)).tolist()) - {NO_CLASS}
        if len(values) > MOST_CLASSES:
            raise EverlearnError(
                f"With {known.masks[rows[place]]}, the masks hold over {MOST_CLASSES} different "
                "values. Save them with one number or colour for each class, and no smoothing."
            )
    # White is a class among colours, or as the last of evenly spaced greys.
    is_spaced = np.allclose(sorted(values), np.linspace(0, VOID, len(values)), atol=1)
    if max(values, default=0) < COLOURED and not is_spaced:
        values.discard(VOID)
    if len(values) < 2:
        raise EverlearnError(
            f"The masks hold {len(values)} class(es). Give examples of at least 2."
        )
    return usable, np.array(sorted(values)), reader.skipped


def _output_stems(names: Sequence[str]) -> list[str]:
    """Each name without its ending, unless that would make two alike."""
    stems = [
        name if "#" in Path(name).suffix else str(Path(name).with_suffix("")) for name in names
    ]
    uses = Counter(map(str.casefold, stems))
    return [f"{s}-{row}" if uses[s.casefold()] > 1 else s for row, s in enumerate(stems)]


def _save(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, quality=90)


def _class_name(value: int) -> str:
    return f"#{value - COLOURED:06x}" if value >= COLOURED else str(value)
