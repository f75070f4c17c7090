"""Print results for people, or as JSON."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, is_dataclass
from typing import Any

from rich.console import Console
from rich.table import Table

from everlearn.progress import plain


def is_rank_zero() -> bool:
    """Say whether to print. Under torchrun, every rank gets the result."""
    return "WORLD_SIZE" not in os.environ or os.environ.get("RANK", "0") == "0"


def show(verb: str, result: Any, as_json: bool, for_people: Callable[[Any], None]) -> None:
    """Print a result. In JSON, one that has no fields goes under the name of its verb."""
    if not is_rank_zero():
        return
    if as_json:
        fields = asdict(result) if is_dataclass(type(result)) else {verb: result}
        print(json.dumps(fields, default=str))
    else:
        for_people(result)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    drawn = Table(*map(plain, header), box=None, pad_edge=False)
    for column in drawn.columns[1:]:
        column.justify = "right"
    for row in rows:
        drawn.add_row(*map(plain, row))
    Console(markup=False, emoji=False, highlight=False).print(drawn)


def points(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1f}"


def figure(value: float | None) -> str:
    return f"{value:.2f}" if value is not None and value < 1 else points(value)


def health(result: Any) -> None:
    state = "collapsed" if result.collapsed else "no collapse"
    print(f"Effective rank {result.effective_rank:.1f}, spread {result.spread:.2f}: {state}.")


def speed(result: Any) -> None:
    print(f"Trained for {result.train_seconds:.0f} s at {result.images_per_second:,.0f} items/s.")


def trained(result: Any) -> None:
    speed(result)
    if terms := result.loss_terms:
        print("Loss: " + ", ".join(f"{name} {value:.3g}" for name, value in terms.items()))
    for added in result.added:
        rows = [[c.measure, figure(c.before), figure(c.after)] for c in added.changes]
        table([f"Version {added.version}, {added.images:,} items", "before", "after"], rows)
        print(plain(added.verdict))
    if any(change.measure.startswith("Accuracy") for change in result.changes):
        print("Accuracy is by kNN within each set, leaving one out.")
    print(f"Saved {result.run}@{result.version}")
    if result.default_version != result.version:
        print(f"{result.run} still means {result.run}@{result.default_version}.")


def drifted(result: Any) -> None:
    rows = (
        [task.data, str(task.version), f"{task.shift:.3f}", f"{task.p_value:.1g}"]
        for task in result.tasks
    )
    table(["against", "version", "shift", "p"], rows)
    if result.drift:
        print("Drift: these items differ from all that the run has learnt from.")
    else:
        print(f"No drift: these items are like those of version {result.tasks[-1].version}.")


def experimented(result: Any) -> None:
    rows = {"at the start": result.random_accuracy} if result.random_accuracy else {}
    for version, row in zip(result.versions, result.accuracy_matrix, strict=True):
        rows[f"version {version}"] = row
    print(f"Accuracy (%) by {result.protocol_description}")
    table(["", *result.tasks], ([name, *map(points, row)] for name, row in rows.items()))
    print(
        f"Average accuracy {points(result.average_accuracy)}, forgetting "
        f"{points(result.forgetting)}, forward transfer {points(result.forward_transfer)}."
    )
    if result.published_accuracy is not None:
        print(f"The paper reports {points(result.published_accuracy)}.")
    if linear := result.linear_probe:
        print(
            f"That is on {result.features:,} features. The linear probe, on the network's own "
            f"{linear.features:,}, gives {points(linear.average_accuracy)}."
        )
    paper = {name: f" (paper {points(value)})" for name, value in result.published.items()}
    aware = points(result.task_aware_accuracy) + paper.get("task_aware_accuracy", "")
    print(f"With the task known: {aware}.")
    if result.transfer_accuracy is not None:
        print(f"Transfer: {points(result.transfer_accuracy)}{paper.get('transfer_accuracy', '')}.")
    speed(result)
    print(f"Saved {result.run}")


def any_run(result: Any) -> None:
    if hasattr(result, "settings"):
        print(result)
    elif hasattr(result, "cells"):
        print(result.table)
        if result.reused:
            print(f"Reused, not trained again: {plain(', '.join(result.reused))}")
        print(f"Saved {', '.join(map(str, result.files))}")
    else:
        (experimented if hasattr(result, "accuracy_matrix") else trained)(result)


def demonstrated(result: Any) -> None:
    experimented(result)
    reported(result.report)


def reported(path: Any) -> None:
    print(f"Report: {path}")


def evaluated(result: Any) -> None:
    health(result)
    if result.retrieval:
        print(f"{result.test_count:,} queries, by {result.protocol_description} (%)")
        rows = ([name, *map(points, row.values())] for name, row in result.retrieval.items())
        table(["", "mAP", "P@1", "P@5", "P@10"], rows)
    if result.accuracy is not None:
        print(
            f"Accuracy {result.accuracy:.2f}% on {result.test_count:,} items by "
            f"{result.protocol_description}."
        )


def boosted(result: Any) -> None:
    def row(candidate: Any) -> list[str]:
        measured = ["not tried", "", ""]
        if candidate.items:
            gain = f"{candidate.gain:+.1f} ± {candidate.noise:.1f}"
            measured = [f"{candidate.items:,}", points(candidate.accuracy), gain]
        return [candidate.name, *measured, str(candidate.passes), "kept" * candidate.kept]

    if result.candidates:
        header = ["candidate", "items", "accuracy", "gain", "passes", ""]
        table(header, map(row, result.candidates))
        print(
            "Cross-validated accuracy. Gains are over plain; for '+' rows, over the blocks before."
        )
    print(f"Recipe: {result.recipe}.")
    print(f"Saved {result.encoder}: {result.width} wide, {result.passes} forward pass(es) an item.")


def embedded(result: Any) -> None:
    print(
        f"Embedded {result.count:,} items at {result.items_per_second:,.1f} a second, and skipped "
        f"{len(result.skipped):,}."
    )
    print(f"Saved {result.out}" + (f", with each row's id in {result.ids}" if result.ids else ""))


def exported(result: Any) -> None:
    if result.onnx_error is not None:
        print(f"onnxruntime reproduces the vectors to {result.onnx_error:.0e} of their length.")
    steps = result.preprocessing
    print(f"Saved {result.out}: {steps['size']} px images to {result.width} numbers.")


def segmented(result: Any) -> None:
    if result.miou is not None:
        table(["class", "IoU"], ([name, points(score)] for name, score in result.iou.items()))
        print(
            f"mIoU {result.miou:.1f}, by {result.features} features of {result.examples} examples."
        )
    print(f"Saved {result.count:,} masks and overlays in {result.out}")
