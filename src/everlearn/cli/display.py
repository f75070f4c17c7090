"""Results for people, or as JSON."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.table import Table


def show(result: Any, as_json: bool, for_people: Callable[[Any], None]) -> None:
    if as_json:
        print(json.dumps(result if isinstance(result, dict) else asdict(result), default=str))
    else:
        for_people(result)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    drawn = Table(*header, box=None, pad_edge=False)
    for column in drawn.columns[1:]:
        column.justify = "right"
    for row in rows:
        drawn.add_row(*row)
    Console(markup=False, highlight=False).print(drawn)


def points(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1f}"


def health(result: Any) -> None:
    state = "collapsed" if result.collapsed else "no collapse"
    print(f"Effective rank {result.effective_rank:.1f}, spread {result.spread:.2f}: {state}.")


def speed(result: Any) -> None:
    print(f"Trained for {result.train_seconds:.0f} s at {result.images_per_second:,.0f} images/s.")


def trained(result: Any) -> None:
    speed(result)
    print("Loss: " + ", ".join(f"{name} {value:.3g}" for name, value in result.loss_terms.items()))
    health(result)
    print(f"Saved {result.run}@{result.version}")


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
    print(f"With the task known: {points(result.task_aware_accuracy)}.")
    if result.transfer_accuracy is not None:
        print(f"Transfer: {points(result.transfer_accuracy)}.")
    speed(result)
    print(f"Saved {result.run}")


def any_run(result: Any) -> None:
    if hasattr(result, "cells"):
        print(f"{result.table}\nSaved {', '.join(map(str, result.files))}")
    else:
        (experimented if hasattr(result, "accuracy_matrix") else trained)(result)


def demonstrated(result: Any) -> None:
    experimented(result)
    print(f"Report: {result.report}")


def evaluated(result: Any) -> None:
    health(result)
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
        print("Leave-one-out accuracy. Gains are over plain; for '+' rows, over the blocks before.")
    print(f"Recipe: {result.recipe}.")
    print(f"Saved {result.encoder}: {result.width} wide, {result.passes} forward pass(es) an item.")


def embedded(result: Any) -> None:
    print(
        f"Embedded {result.count:,} items at {result.items_per_second:,.1f} a second, and skipped "
        f"{len(result.skipped):,}."
    )
    print(f"Saved {result.out}" + (f", with each row's id in {result.ids}" if result.ids else ""))
