"""Verbs that use a frozen encoder."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from everlearn.boosting.boost import BoostResult
    from everlearn.data.opening import Data
    from everlearn.encoders.embed import EmbedResult
    from everlearn.encoders.encoder import Encoder
    from everlearn.encoders.export import ExportResult
    from everlearn.encoders.loading import Model
    from everlearn.evaluation.evaluate import Evaluation
    from everlearn.segmentation.segment import SegmentResult
    from everlearn.storage import PathLike


def load(
    model: Model,
    *,
    layer: str | None = None,
    preprocessing: Any = None,
    backbone: Model | None = None,
    branch: int | None = None,
    truncate: bool = False,
    value_range: str | None = None,
    role: str | None = None,
) -> Encoder:
    """Open an encoder, whose `encode` turns images, texts or clips into vectors.

    Args:
        model: A run, RUN@VERSION, a boosted encoder, a Hugging Face name or folder, or a module.
        layer: The one whose gradient boost takes. Default: found.
        preprocessing: How a module's inputs are prepared.
        backbone: Stands in for a boosted encoder's model, if that has moved or was a module.
        branch: 1 or 2: one side of a two-branch run, with vectors in the space that the two share.
        truncate: Read only the start of a long text or clip, and the centre of a long image.
        value_range: LOW,HIGH: the values of deep or float pixels that become black and white.
        role: query or document: use the prompt that a text model has for those.
    """
    from everlearn.encoders.loading import load

    if branch is not None:
        from everlearn.runs.run import load_branch

        model = load_branch(model, branch)
    return load(
        model,
        layer=layer,
        preprocessing=preprocessing,
        backbone=backbone,
        truncate=truncate,
        value_range=value_range,
        role=role,
    )


def embed(
    model: Model,
    data: Data,
    out: PathLike,
    *,
    branch: int | None = None,
    truncate: bool = False,
    value_range: str | None = None,
    role: str | None = None,
    fast: bool = False,
    devices: int | None = None,
    text_column: str | None = None,
    overwrite: bool = False,
) -> EmbedResult:
    """Write a vector for each item, in order.

    Args:
        model: A run, RUN@VERSION, a boosted encoder or a Hugging Face name.
        data: A folder, Parquet files or a quoted glob, a table, or 'cifar100'.
        out: A .npy or .parquet file.
        branch: 1 or 2: the side of a two-branch run to use.
        truncate: Read only the start of a long text or clip, and the centre of a long image.
        value_range: LOW,HIGH: the values of deep or float pixels that become black and white.
        role: query or document: use the prompt that a text model has for those.
        fast: On a CPU, use 8-bit arithmetic if it keeps the neighbours in a sample of the data.
        devices: Share the work between this many GPUs of this machine.
        text_column: A table's column of texts.
        overwrite: Replace an existing file.
    """
    from functools import partial

    from everlearn.encoders.embed import embed

    # Every process loads its own.
    opener = partial(
        load, model, branch=branch, truncate=truncate, value_range=value_range, role=role
    )
    return embed(
        opener, data, out, fast=fast, devices=devices, text_column=text_column, overwrite=overwrite
    )


def evaluate(
    model: Model,
    train: Data,
    test: Data | None = None,
    *,
    protocol: str | None = None,
    shots: int | None = None,
    label_fraction: float = 1.0,
    k: int | None = None,
    temperature: float | None = None,
    crop: bool = True,
    text_column: str | None = None,
    label_column: str | None = None,
) -> Evaluation:
    """Measure how good an encoder's vectors are.

    Args:
        model: A run, RUN@VERSION, a boosted encoder or a Hugging Face name.
        train: The items to fit a probe on or, for retrieval, to search.
        test: The items to score, or the queries. Leave it out for measures that need no labels.
        protocol: classifier (the default, as in classify), knn, linear, retrieval or revisited.
        shots: Use only the first so many of each class.
        label_fraction: Use only this share of the labels.
        k: Neighbours that vote. It implies --protocol knn.
        temperature: Weigh votes by similarity. It implies --protocol knn.
        crop: For revisited: cut each query to its box.
        text_column: A table's column of texts.
        label_column: A table's column of labels.
    """
    from everlearn.data.columns import Columns
    from everlearn.evaluation.evaluate import evaluate

    voting = {name: v for name, v in (("k", k), ("temperature", temperature)) if v is not None}
    columns = Columns(text_column, label_column)
    return evaluate(model, train, test, columns, protocol, voting, shots, label_fraction, crop)


def boost(
    model: Model,
    data: Data,
    out: PathLike,
    *,
    features: str = "auto",
    layer: str | None = None,
    sample: int = 5000,
    trial_passes: int = 1500,
    seed: int = 0,
    truncate: bool = False,
    value_range: str | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    overwrite: bool = False,
) -> BoostResult:
    """Get better vectors from a frozen image, text or audio encoder.

    Args:
        model: A run, RUN@VERSION or a Hugging Face name.
        data: Items like those that it will embed. Their labels, if any, choose the features.
        out: The folder to create.
        features: auto, plain, paper, or gradients as kl+dino.
        layer: Whose gradient to take. Default: found.
        sample: The most items to fit and choose on.
        trial_passes: Forward passes that auto may spend trying each many-view gradient.
        seed: Fixes the heads, the sketch and the sample.
        truncate: Read only the start of a long text or clip, and the centre of a long image.
        value_range: LOW,HIGH: the values of deep or float pixels that become black and white.
        text_column: A table's column of texts.
        label_column: A table's column of labels.
        overwrite: Replace an existing boosted encoder.
    """
    from everlearn.boosting.boost import Options, boost
    from everlearn.data.columns import Columns
    from everlearn.storage import as_path

    chosen = {"features": features, "sample": sample, "trial_passes": trial_passes, "seed": seed}
    options, columns = Options.parse(chosen), Columns(text_column, label_column)
    encoder = load(model, layer=layer, truncate=truncate, value_range=value_range)
    return boost(encoder, data, as_path(out), columns, options, overwrite)


def segment(
    model: Model,
    data: Data,
    examples: PathLike,
    out: PathLike,
    *,
    features: str = "plain",
    image_size: int = 512,
    bank_size: int = 409_600,
    passes: int | None = None,
    shots: int | None = None,
    paper: bool = False,
    overwrite: bool = False,
) -> SegmentResult:
    """Give every pixel a class, from example images and masks. Nothing is trained.

    Args:
        model: A run, RUN@VERSION or the Hugging Face name of an image model.
        data: The images to segment. If they have masks, they are scored too.
        examples: images/ beside masks/, or Pascal VOC or ADE20K.
        out: The folder to create, for a mask and an overlay of each image.
        features: plain or, for a ViT, gradient.
        image_size: The side that images are resized to.
        bank_size: The most example patches to keep.
        passes: Views of each example. Default: 1 to 8.
        shots: Use only so many examples, drawn at random.
        paper: Vote exactly as the paper does.
        overwrite: Replace an existing folder of results.
    """
    from everlearn.segmentation.segment import segment
    from everlearn.segmentation.segmenter import Options

    sizes = {"image_size": image_size, "bank_size": bank_size, "passes": passes, "shots": shots}
    options = Options.parse({"features": features, "paper": paper, **sizes})
    return segment(model, data, examples, out, options, overwrite)


def export(
    model: PathLike,
    out: PathLike,
    *,
    format: str | None = None,
    false_alarms: float = 0.05,
    overwrite: bool = False,
) -> ExportResult:
    """Write an encoder for ONNX, timm, transformers or sentence-transformers; an index for ONNX.

    Args:
        model: A run, RUN@VERSION or a Hugging Face name; or an index.
        out: A folder, a .safetensors or an .onnx file.
        format: safetensors or onnx. Default: from the name of the output.
        false_alarms: For an index: the share of items of known kinds that may be called unknown.
        overwrite: Replace an existing export.
    """
    from everlearn.encoders.export import export
    from everlearn.indexing.store import INDEX_FORMAT
    from everlearn.storage import as_path, is_path

    if is_path(model) and INDEX_FORMAT.holds(as_path(model)):
        from everlearn.indexing.exporting import export_index

        return export_index(model, out, format, false_alarms, overwrite)
    return export(model, out, format, overwrite)
