"""export: an encoder for use without everlearn."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from everlearn import storage
from everlearn.encoders import stock
from everlearn.encoders.loading import load
from everlearn.encoders.onnx import write_onnx
from everlearn.encoders.sentence_export import write_sentence_model
from everlearn.errors import EverlearnError
from everlearn.progress import log
from everlearn.registry import unknown_name
from everlearn.storage import Format, PathLike, as_path

FORMATS = ("safetensors", "onnx")
EXPORT_FORMAT = Format(
    "everlearn export",
    "everlearn.json",
    version=1,
    entries=(stock.WEIGHTS, "*.json", "*_*/config.json", f"*_*/{stock.WEIGHTS}"),
)


@dataclass(frozen=True)
class ExportResult:
    out: Path
    format: str
    onnx_error: float | None
    """How far onnxruntime's vectors are from ours, as a share of their length."""
    backbone: str
    library: str | None
    """Whose stock model takes the weights."""
    width: int
    preprocessing: dict[str, Any]


def export(model: PathLike, out: PathLike, format: str | None, overwrite: bool) -> ExportResult:
    """Write an ONNX file, a .safetensors file, or a folder that timm or transformers loads."""
    path = as_path(out)
    suffix = path.suffix.lower().removeprefix(".")
    kind = format or (suffix if suffix in FORMATS else "safetensors")
    if kind not in FORMATS:
        raise unknown_name("format", kind, FORMATS)
    is_folder = kind == "safetensors" and suffix != kind
    storage.check_output(path, overwrite, EXPORT_FORMAT if is_folder else None)
    encoder, error = load(model), None
    if encoder.gradients or not encoder.network.is_storable:
        raise EverlearnError("An encoder that takes gradients, or a module, cannot be exported.")
    backbone: Any = encoder.network.build()
    described = {
        "backbone": backbone.architecture.name,
        "library": stock.library_of(backbone),
        "width": encoder.width,
        "preprocessing": encoder.inputs.settings.model_dump(mode="json"),
    }
    if kind == "onnx":
        with storage.atomic(path) as draft:
            error = write_onnx(encoder, draft, described)
    elif is_folder:
        with storage.replacing(path, overwrite, EXPORT_FORMAT) as draft:
            if encoder.modality == "text":
                write_sentence_model(encoder, backbone, draft)
            else:
                stock.write_folder(backbone, draft, described)
            EXPORT_FORMAT.write(draft, described)
    else:
        stock.write_weights(backbone, path, described)
    if encoder.blocks and kind != "onnx" and not (is_folder and encoder.modality == "text"):
        log.warning(
            f"{path} holds the network alone, as a stock model has no place for the projection. "
            "For this encoder's own vectors, export to an .onnx file."
        )
        described["width"] = backbone.width
    if kind != "onnx" and described["library"] is None:
        log.warning("No stock model has this network's shape. --format onnx needs none.")
    return ExportResult(path, kind, error, **described)
