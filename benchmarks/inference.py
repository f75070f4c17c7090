"""From files to vectors, beside the fastest runtimes that a user can install.

    python benchmarks/inference.py DATA [--only images texts clips shallow photos cold fast]

everlearn and the model's own library read the files. ONNX Runtime and OpenVINO get ready tensors,
sorted by length, and each has the best of its settings. To cap the instruction set, run it with
ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2 and
EVERLEARN_PRECISION=float32. ONNX Runtime has no such switch.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ |= {"CI": "true", "NNCF_CI": "1"}  # or OpenVINO's converter and NNCF report usage

import nncf
import numpy as np
import onnxruntime
import openvino
import torch
import transformers as hf
from adaptation import open_set, score
from common import best_seconds, machine
from onnxruntime.quantization import quantize_dynamic
from PIL import Image
from sentence_transformers import SentenceTransformer

import everlearn
from everlearn.data.dataset import chunks
from everlearn.data.splits import class_names, class_numbers
from everlearn.encoders.fast import made_fast
from everlearn.encoders.folders import with_blocks
from everlearn.ops.projection import unit

DINO, MINILM = "facebook/dinov2-small", "sentence-transformers/all-MiniLM-L6-v2"
BERT, WAV2VEC = "google-bert/bert-base-uncased", "facebook/wav2vec2-base-960h"
IS_CAPPED = os.environ.get("EVERLEARN_PRECISION") == "float32"
DTYPE = torch.float32 if IS_CAPPED else torch.bfloat16
ROUNDS, BURST = 3, 12


def items_of(folder, name, count):
    sample = open_set(folder, name, "train").sample(count)
    return sample, list(sample.fetch(range(len(sample))))


def ours(name):
    """An encoder that has been told of a large job, and so has its graph."""
    encoder = everlearn.load(name)
    encoder.network.expect(np.inf)
    return encoder


class Pooled(torch.nn.Module):
    """The stock model, with the pooling that gives the same vectors as everlearn."""

    def __init__(self, name):
        super().__init__()
        self.model, self.name = hf.AutoModel.from_pretrained(name).eval(), name

    def forward(self, batch):
        if self.name != MINILM:
            tokens = self.model(batch)[0]
            return tokens[:, 0] if self.name == DINO else tokens.mean(1)
        mask = batch != 0
        tokens = self.model(batch, attention_mask=mask.long())[0]
        return (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def runtimes(name, batches, scratch):
    """The peers that take ready tensors, as functions of a list of batches."""
    path, free = scratch / "model.onnx", {0: "items"} | ({} if name == DINO else {1: "length"})
    example = (torch.from_numpy(batches[len(batches) // 2]),)
    exporting = {"input_names": ["x"], "dynamic_axes": {"x": free}, "dynamo": False}
    torch.onnx.export(Pooled(name), example, path, **exporting)
    model, peers = openvino.Core().read_model(path), {}
    shape = [-1, *batches[0].shape[1:]] if name == DINO else [-1, -1]
    model.reshape(shape)
    models, paths = {"float32" if IS_CAPPED else "bf16": model}, {"float32": path}
    if not IS_CAPPED and name != WAV2VEC:
        calibration = nncf.Dataset(batches[:: len(batches) // 8][:8])
        kind = nncf.ModelType.TRANSFORMER
        models["int8"] = nncf.quantize(model.clone(), calibration, model_type=kind, subset_size=8)
        paths["int8"] = scratch / "int8.onnx"
        quantize_dynamic(path, paths["int8"], op_types_to_quantize=["MatMul"])
    for kind, graph in models.items():
        for hint in ("THROUGHPUT", "LATENCY"):
            settings = {
                "PERFORMANCE_HINT": hint,
                "INFERENCE_PRECISION_HINT": "f32" if IS_CAPPED else "bf16",
            }
            settings |= {"NUM_STREAMS": os.cpu_count()} if hint == "THROUGHPUT" else {}
            compiled = openvino.Core().compile_model(graph, "CPU", settings)
            peers[f"OpenVINO {kind}, {hint}"] = partial(_queued, openvino.AsyncInferQueue(compiled))
    for kind, file in paths.items():
        session = onnxruntime.InferenceSession(file)
        peers[f"ONNX Runtime {kind}"] = partial(_in_turn, session)
    return peers


def _queued(queue, batches):
    found = [None] * len(batches)
    queue.set_callback(lambda done, n: found.__setitem__(n, done.output_tensors[0].data.copy()))
    for number, batch in enumerate(batches):
        queue.start_async([batch], number)
    queue.wait_all()
    return np.vstack(found)


def _in_turn(session, batches):
    return np.vstack([session.run(None, {"x": batch})[0] for batch in batches])


def compare(name, dataset, items, library, batches, single):
    """Items a second for many, and milliseconds for one. `batches` has lists by batch size."""
    plain = ours(name)
    own = {"everlearn": plain.encode, **library}
    if not IS_CAPPED and (fast := made_fast(plain, dataset)) is not plain:
        own["everlearn --fast"] = fast.encode
    with TemporaryDirectory() as scratch:
        peers = runtimes(name, next(iter(batches.values())), Path(scratch))
    many = {side: partial(run, items) for side, run in own.items()}
    many |= {f"{s}, {n}": partial(run, b) for s, run in peers.items() for n, b in batches.items()}
    one = {side: partial(run, items[:1]) for side, run in own.items()}
    one |= {side: partial(run, [single]) for side, run in peers.items()}
    # One round picks each side's best settings, and only those go on.
    found = {}
    trial = best_seconds({s: lambda s=s: found.update({s: many[s]()}) for s in many}, 1)
    finalists = {side.split(",")[0]: side for side in sorted(trial, key=trial.get, reverse=True)}
    seconds = best_seconds({side: many[full] for side, full in finalists.items()}, ROUNDS)
    true = unit(peers["ONNX Runtime float32"](next(iter(batches.values()))))
    # In bursts, since the threads of the side before spin for a while.
    latency = {side: best_seconds({side: work}, BURST)[side] for side, work in one.items()}
    return {
        full: {
            "a second": len(items) / seconds[side],
            "ms for one": 1000 * min(t for s, t in latency.items() if s.split(",")[0] == side),
            "cosine": float((unit(np.asarray(found[full], np.float32)) * true).sum(1).mean()),
        }
        for side, full in finalists.items()
    }


def images(folder):
    dataset, files = items_of(folder, "Photos", 160)
    processor, model = hf.AutoImageProcessor.from_pretrained(DINO), Pooled(DINO).to(DTYPE)

    def tensors(some):
        return processor(
            [Image.open(f).convert("RGB") for f in some], return_tensors="pt"
        ).pixel_values

    @torch.inference_mode()
    def library(size, some):
        return torch.cat([model(tensors(part).to(DTYPE)) for part in chunks(some, size)]).float()

    ready = tensors(files).numpy()
    batches = {size: np.split(ready, len(ready) // size) for size in (4,)}
    sides = {f"transformers, {size}": partial(library, size) for size in (8, 32)}
    return compare(DINO, dataset, files, sides, batches, ready[:1])


def texts(folder):
    dataset, lines = items_of(folder, "Banking-77", 3000)
    model, tokenizer = (
        SentenceTransformer(MINILM).to(DTYPE),
        hf.AutoTokenizer.from_pretrained(MINILM),
    )
    ordered = sorted(lines, key=lambda line: len(tokenizer(line).input_ids))
    ids = partial(tokenizer, padding=True, return_tensors="np")
    batches = {size: [ids(part).input_ids for part in chunks(ordered, size)] for size in (32, 64)}
    sides = {f"sentence-transformers, {n}": partial(model.encode, batch_size=n) for n in (32, 128)}
    return compare(MINILM, dataset, ordered, sides, batches, ids(ordered[:1]).input_ids)


def clips(folder):
    dataset, files = items_of(folder, "Spoken digits", 60)
    inputs = everlearn.load(WAV2VEC).inputs
    ready = [inputs.preprocess(inputs.decode(file))[None] for file in files]

    @torch.inference_mode()
    def library(model, some):  # padding changes this model's vectors, so each clip goes alone
        inputs = (torch.from_numpy(clip).to(model.model.dtype) for clip in ready[: len(some)])
        return torch.cat([*map(model, inputs)]).float()

    sides = {
        f"transformers, {t}": partial(library, Pooled(WAV2VEC).to(t))
        for t in {DTYPE, torch.float32}
    }
    return compare(WAV2VEC, dataset, files, sides, {1: ready}, ready[0])


def shallow(folder):
    """BERT read after block 2, beside the whole of it on torch."""
    lines, whole = items_of(folder, "Banking-77", 1000)[1], everlearn.load(BERT)
    whole = replace(whole, network=replace(whole.network, may_trace=False))
    sides = {"block 2": with_blocks(ours(BERT), ["mean@2"]), "all 12 blocks": whole}
    seconds = best_seconds({s: partial(e.encode, lines) for s, e in sides.items()}, ROUNDS)
    return {side: len(lines) / taken for side, taken in seconds.items()}


def photos(folder):
    """12-megapixel JPEGs, beside what decoding at an eighth of the size and the network allow."""
    encoder, rng, files = ours(DINO), np.random.default_rng(0), []
    for file in items_of(folder, "Photos", 8)[1]:
        pixels = np.asarray(Image.open(file).convert("RGB").resize((4000, 3000)), np.int16)
        grainy = (pixels + rng.integers(-6, 7, (3000, 4000, 1), np.int16)).clip(0, 255)
        Image.fromarray(grainy.astype(np.uint8)).save(stored := io.BytesIO(), "JPEG", quality=90)
        files += [stored.getvalue()] * 15
    prepared = [encoder.prepare(files[0])] * len(files)

    def decode():
        for file in files[:: os.cpu_count()]:  # one core's share
            (image := Image.open(io.BytesIO(file))).draft("RGB", (256, 256))
            image.load()

    work = {"files": partial(encoder.encode, files), "network": partial(encoder.embed, prepared)}
    seconds = best_seconds(work | {"decoding": decode}, ROUNDS)
    share = (seconds["network"] + seconds["decoding"]) / seconds["files"]
    return {"a second": len(files) / seconds["files"], "share of the limit": share}


def cold(folder):
    """Seconds for a whole command, in a new process."""

    def command(*words):
        subprocess.run([sys.executable, "-m", "everlearn", *words], check=True, capture_output=True)

    found = {}
    for model, name in ((DINO, "Photos"), (MINILM, "Banking-77")):
        with TemporaryDirectory() as scratch:
            items, index = items_of(folder, name, 100)[1], f"{scratch}/index"
            everlearn.index(model, items, index)
            first = everlearn.items(index).items[0].id
            work = {
                "search": partial(command, "search", index, str(items[0])),
                "items": partial(command, "items", index),
                "relabel": partial(command, "relabel", index, "x", first),
            }
            found[model] = best_seconds(work, ROUNDS)
            started = time.perf_counter()
            command("remove", index, first)
            found[model]["remove"] = time.perf_counter() - started
    return found


def fast(folder):
    """kNN accuracy of the full model and of --fast."""
    found = {}
    sets = {DINO: ("Sketches", "Paintings", "Cartoons"), MINILM: ("Banking-77", "CLINC150")}
    for model, name in ((model, name) for model, names in sets.items() for name in names):
        parts, full = [open_set(folder, name, part) for part in ("train", "test")], ours(model)
        labels = [class_numbers(part.labels, class_names(parts[0].labels)) for part in parts]
        found[name] = [
            score(
                np.asarray,
                [(e.embed_all(p).vectors, y) for p, y in zip(parts, labels, strict=True)],
            )[0]
            for e in (full, made_fast(full, parts[0]))
        ]
    return found


if __name__ == "__main__":
    cases = {case.__name__: case for case in (images, texts, clips, shallow, photos, cold, fast)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    given = parser.parse_args()
    print(machine())
    for name in given.only:
        print(name, json.dumps(cases[name](given.data)), flush=True)
