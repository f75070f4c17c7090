"""Everything to measure on a GPU, in order of worth.

    python benchmarks/gpu.py CIFAR100_FOLDER --out FOLDER --seconds 540

Each result goes to FOLDER/results.json as it comes. Run it again to carry on: finished steps are
skipped, and an experiment resumes from its checkpoint. --rehearse uses tiny sizes, for a CPU.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
from common import machine

from everlearn import storage

ROOT = Path(__file__).parent.parent
TESTED = [
    "losses",
    "ops",
    "methods",
    "strategies",
    "training",
    "models",
    "gradients",
    "segmentation",
]
"""The tests of code that runs on the device. Each is a step, so that none outlasts the budget."""
PAPER_RUNS = [
    ("barlow", "cassle"),
    ("barlow", "finetune"),
    ("byol", "cassle"),
    ("byol", "finetune"),
]


def steps(given):
    """Each step's name, and the arguments of a Python process whose output is its result."""
    tiny = given.rehearse
    train, test = f"{given.data}/train-*", f"{given.data}/test-*"
    for area in TESTED[:1] if tiny else TESTED:
        yield f"tests of {area}", ["-m", "pytest", "--tb=short", f"tests/{area}"]
    size = ["--steps", 6, "--batch-size", 4] if tiny else ["--steps", 400, "--compile"]
    recipe = ["--recipe", "cifar100-paper", "--method", "barlow", "--rounds", 1]
    yield "training speed", ["benchmarks/training.py", test, *recipe, *size]

    if tiny:
        train = test = given.out / "few.parquet"
        pq.write_table(pq.read_table(next(given.data.glob("test-*"))).slice(0, 40), train)
    runs = [*(("cifar100-paper", *pair) for pair in PAPER_RUNS), ("cifar100-best", "byol", "pnr")]
    for name, method, strategy in runs[-1:] if tiny else runs:
        run = given.out / f"{name}-{method}-{strategy}"
        start = ["experiment", name, "--train", train, "--test", test, "--out", run]
        start += ["--method", method, "--strategy", strategy, *(["--epochs", 1] if tiny else [])]
        start += ["--set", f"compile={not tiny}"]
        yield run.name, ["-m", "everlearn", *(["resume", run] if run.exists() else start), "--json"]

    size = (
        ["--images", 16, "--costly-images", 1]
        if tiny
        else ["--images", 2048, "--costly-images", 32]
    )
    model = "vit_tiny_patch16_224" if tiny else "vit_base_patch16_224"
    batch = ["--batch", 8 if tiny else 128]
    yield (
        "gradient speed",
        ["benchmarks/gradient_speed.py", test, "--model", model, "--random-weights", *size, *batch],
    )
    size = ["--images", 4, "--batch", 2, "--layers", 1] if tiny else []
    yield "embedding speed", ["benchmarks/jpeg_speed.py", test, *size]


def within(seconds, arguments):
    """The exit code and output, or None if time ran out."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            output = process.communicate(timeout=max(seconds, 0))[0]
        except subprocess.TimeoutExpired:
            process.terminate()  # training saves a checkpoint on this signal
            process.communicate()
            return None
    return process.returncode, output


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("--out", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--seconds", type=float, default=540)
    parser.add_argument("--rehearse", action="store_true")
    given = parser.parse_args()
    deadline, path = time.monotonic() + given.seconds, given.out / "results.json"
    given.out.mkdir(parents=True, exist_ok=True)
    results = storage.read_json(path) if path.exists() else {}
    for name, arguments in steps(given):
        if results.get(name, {}).get("exit_code") == 0:
            continue
        if (outcome := within(deadline - time.monotonic(), arguments)) is None:
            print(f"Out of time in '{name}'. Run again to carry on.")
            return
        code, output = outcome
        result = json.loads(output) if output.startswith("{") else output[-4000:]
        results[name] = {"machine": machine(), "exit_code": code, "result": result}
        storage.write_json(path, results)
        print(name, json.dumps(results[name]), flush=True)


if __name__ == "__main__":
    main()
