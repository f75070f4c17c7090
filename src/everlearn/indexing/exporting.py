"""Write an index's whole classifier as one ONNX file, once it is seen to answer as `classify`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, normalizers
from torch import Tensor, nn

from everlearn import storage
from everlearn.data.dataset import Reader
from everlearn.encoders.encoder import Encoder
from everlearn.encoders.export import ExportResult
from everlearn.encoders.onnx import WholeEncoder, trace
from everlearn.errors import EverlearnError, require
from everlearn.indexing.index import Index
from everlearn.indexing.originals import surviving
from everlearn.indexing.portable import Head, Resizer
from everlearn.indexing.searching import Searcher, check_false_alarms
from everlearn.indexing.states import sample
from everlearn.ops.projection import unit
from everlearn.progress import log
from everlearn.storage import PathLike, as_path

OUTPUTS = ["class", "confidence", "novelty", "unknown", "vector"]
CHECKED = 16
LEAST_COSINE = 0.98
"""everlearn may compute in bfloat16, and the file in float32."""
TOLERANCE = 0.02
MOST_BYTES = 1900 * 2**20


@dataclass(frozen=True)
class ClassifierExportResult(ExportResult):
    labels: list[str]
    checked: int
    """The items on which onnxruntime was compared with `classify`."""


class WholeClassifier(nn.Module):
    def __init__(self, encoder: Encoder, head: Head) -> None:
        super().__init__()
        settings: Any = encoder.inputs.settings
        self.resizer = Resizer(settings) if encoder.modality == "image" else nn.Identity()
        self.encoder, self.head = WholeEncoder(encoder), head

    def forward(self, first: Tensor, attention_mask: Tensor | None = None) -> tuple[Tensor, ...]:
        vectors = self.encoder(self.resizer(first), attention_mask)
        return *self.head(vectors), vectors


def export_index(
    path: PathLike, out: PathLike, format: str | None, false_alarms: float, overwrite: bool
) -> ClassifierExportResult:
    file = as_path(out)
    if (format or file.suffix.lower().removeprefix(".")) != "onnx":
        raise EverlearnError("An index is exported as ONNX. Give an --out that ends in .onnx.")
    check_false_alarms(false_alarms)
    storage.check_output(file, overwrite)
    require("onnx", "onnx", "onnxruntime")
    searcher, encoder = (index := Index(path)).searcher(), index.encoder
    module = WholeClassifier(encoder, Head(searcher.recogniser, false_alarms))
    described: dict[str, Any] = {
        "backbone": searcher.vectors.state.model,
        "library": None,
        "width": encoder.width,
        "preprocessing": encoder.inputs.settings.model_dump(mode="json"),
        "labels": searcher.labels[0],
    }
    rule = {"false_alarms": false_alarms, "novelty_threshold": module.head.threshold}
    with storage.atomic(file) as draft:
        _write(module, encoder, draft, described | rule | {"backbone": None})  # it may be a path
        error, checked = _check(draft, searcher, encoder, false_alarms)
    return ClassifierExportResult(file, "onnx", error, checked=checked, **described)


def _write(module: WholeClassifier, encoder: Encoder, file: Path, described: dict) -> None:
    from onnx import TensorProto, helper

    example = module.encoder.example(2)
    if encoder.modality == "image":
        example = {"images": torch.zeros(2, 37, 53, 3, dtype=torch.uint8)}
    program = trace(module, example, OUTPUTS)
    if sum(v.const_value.nbytes for v in program.model.graph.initializers.values()) > MOST_BYTES:
        raise EverlearnError(
            "The network and the vectors exceed the 2 GB that an ONNX file can hold. Export an "
            "index with fewer labelled items, or a smaller model."
        )
    model, names = program.model_proto, [name.encode() for name in described["labels"]]
    graph, shape = model.graph, [len(names)]
    graph.initializer.append(helper.make_tensor("label_names", TensorProto.STRING, shape, names))
    graph.node.append(helper.make_node("Gather", ["label_names", "class"], ["label"]))
    graph.output[0].CopyFrom(helper.make_tensor_value_info("label", TensorProto.STRING, ["batch"]))
    for node in graph.node:  # these name source files of the machine that exports
        node.ClearField("metadata_props")
    properties = {"everlearn": json.dumps(described)}
    if encoder.modality == "text":
        properties["tokenizer"] = _whole_tokenizer(encoder.inputs).to_str()
    helper.set_model_props(model, properties)
    file.write_bytes(model.SerializeToString())


def _whole_tokenizer(inputs: Any) -> Tokenizer:
    """One that also strips, prompts, lowers the case, cuts and pads."""
    tokenizer, settings = Tokenizer.from_str(inputs.tokenizer.to_str()), inputs.settings
    steps: list[Any] = [normalizers.Strip(), normalizers.Replace("\r\n", "\n")]
    steps += [normalizers.Prepend(settings.prompt)] if settings.prompt else []
    steps += [normalizers.Lowercase()] if settings.lower_case else []
    steps += [tokenizer.normalizer] if tokenizer.normalizer is not None else []
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.enable_truncation(settings.max_tokens)
    tokenizer.enable_padding()
    return tokenizer


def _check(
    file: Path, searcher: Searcher, encoder: Encoder, false_alarms: float
) -> tuple[float, int]:
    """Compare the file with `classify`. Give how far off its vectors are, and on how many items."""
    import onnxruntime

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    contents = _trial_contents(searcher, encoder)
    answers = [session.run(None, _feed(session, encoder, content)) for content in contents]
    labels, confidences, novelties, unknown, vectors = map(
        np.concatenate, zip(*answers, strict=True)
    )
    ours = encoder.embed([encoder.from_windows([content]) for content in contents])
    fitted = searcher.recogniser
    predictions = searcher.classify([""] * len(vectors), vectors, True, false_alarms)
    slack, threshold = TOLERANCE * fitted.spread, fitted.threshold(false_alarms)
    agrees = [
        abs(p.confidence - confidence) < TOLERANCE
        and abs(p.novelty - novelty) < slack
        and (p.unknown == is_unknown or abs(novelty - threshold) < slack)
        and (p.label == label or confidence < 0.5)  # a tie may fall either way
        for p, label, confidence, novelty, is_unknown in zip(
            predictions, labels, confidences, novelties, unknown, strict=True
        )
    ]
    if wrong := np.sum(~(np.vecdot(unit(ours), unit(vectors)) > LEAST_COSINE) | ~np.array(agrees)):
        raise EverlearnError(
            f"In onnxruntime, {wrong} of {len(contents)} items are not classified as everlearn "
            "does, so nothing was written. Use 'everlearn serve' for this index."
        )
    return float(np.linalg.norm(vectors - ours) / np.linalg.norm(ours)), len(contents)


def _trial_contents(searcher: Searcher, encoder: Encoder) -> list[Any]:
    """Some of the index's own items, and a variation of each that the index does not hold."""
    inputs, rng = encoder.inputs, np.random.default_rng(0)
    originals = surviving(searcher.store, sample(searcher.store.contents(), CHECKED))
    items = [windows for _, windows in Reader(originals, inputs.windows, may_be_empty=True)]
    if any(len(windows) > 1 for windows in items):
        log.warning(
            "Some items are too long for one pass. 'classify' reads them whole, and the file only "
            "their start or centre. For the same answers, make the index with --truncate."
        )
    contents = [windows[0] for windows in items] or [inputs.example]
    return contents + [inputs.view(content, rng) for content in contents]


def _feed(session: Any, encoder: Encoder, content: Any) -> dict[str, np.ndarray]:
    """One item's inputs, made as the file's user would."""
    inputs: Any = encoder.inputs
    if encoder.modality == "image":
        return {"images": np.asarray(content.convert("RGB"))[None]}
    if encoder.modality == "text":
        definition = session.get_modelmeta().custom_metadata_map["tokenizer"]
        ids = np.array([Tokenizer.from_str(definition).encode(content).ids])
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    batch = inputs.collate([inputs.preprocess(content)])
    return {session.get_inputs()[0].name: batch.mT if inputs.settings.frequency_first else batch}
