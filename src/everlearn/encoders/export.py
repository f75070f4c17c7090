"""export: an encoder for use without everlearn."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from everlearn import storage
from everlearn.encoders.loading import load_backbone
from everlearn.errors import require
from everlearn.models import exports
from everlearn.progress import log
from everlearn.registry import unknown_name
from everlearn.storage import Format, PathLike, as_path

FORMATS = ("safetensors", "onnx")
EXPORT_FORMAT = Format(
    "everlearn export", "everlearn.json", version=1, entries=(exports.WEIGHTS, "*config.json")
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


def export(
    model: PathLike, out: PathLike, *, format: str | None = None, overwrite: bool = False
) -> ExportResult:
    """Write an ONNX file, a .safetensors file, or a folder that timm or transformers loads."""
    path = as_path(out)
    suffix = path.suffix.lower().removeprefix(".")
    kind = format or (suffix if suffix in FORMATS else "safetensors")
    if kind not in FORMATS:
        raise unknown_name("format", kind, FORMATS)
    if kind == "onnx":
        require("onnx", "onnx", "onnxruntime", "onnxscript")
    is_folder = kind == "safetensors" and suffix != kind
    storage.check_output(path, overwrite, EXPORT_FORMAT if is_folder else None)
    backbone, error = load_backbone(model), None
    described = exports.description(backbone)
    if kind == "onnx":
        with storage.atomic(path) as draft:
            error = exports.write_onnx(backbone, draft)
    elif is_folder:
        with storage.replacing(path, overwrite, EXPORT_FORMAT) as draft:
            exports.write_folder(backbone, draft)
            EXPORT_FORMAT.write(draft, described)
    else:
        exports.write_weights(backbone, path)
    if kind != "onnx" and described["library"] is None:
        log.warning("No stock model has this network's shape. --format onnx needs none.")
    return ExportResult(path, kind, error, **described)
