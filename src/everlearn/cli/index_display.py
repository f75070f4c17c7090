"""An index's results, for people."""

from itertools import groupby
from operator import attrgetter
from typing import Any

from everlearn.cli import display
from everlearn.cli.display import plain

LONGEST_TEXT = 100
MEMBERS_SHOWN, FINDINGS_SHOWN = 3, 20


def _item(item: Any) -> str:
    return plain(item.text[:LONGEST_TEXT] if item.text else item.id)


def added(result: Any) -> None:
    print(
        f"Added {result.added:,} and updated {result.updated:,} items ({result.embedded:,} "
        f"embedded) at "
        f"{result.items_per_second:,.1f} a second; {result.unchanged:,} were unchanged and "
        f"{len(result.skipped):,} skipped."
    )
    print(f"{result.index} holds {result.total:,}.")


def listed(result: Any) -> None:
    width = max((len(item.label or "") for item in result.items), default=0)
    for item in result.items:
        text = f"  {_item(item)}" if item.text else ""
        print(f"{plain(item.label or ''):{width}}  {plain(item.id)}{text}")


def suggested(result: Any) -> None:
    for item in result.items:
        print(plain(item.id) + (f"  {_item(item)}" if item.text else ""))
    advice = "Label each with: everlearn relabel INDEX NAME ID"
    print(advice if result.items else "Every item has a label.")


def audited(result: Any) -> None:
    sections = {
        "Groups of duplicates": [", ".join(ids) for ids in result.duplicates],
        "Outliers": [outlier.id for outlier in result.outliers],
        "Suspect labels": [
            f"{s.id}: {s.label}, but looks like {s.suggested}" for s in result.suspect_labels
        ],
    }
    for title, lines in sections.items():
        print(f"{title}: {len(lines):,}")
        for line in lines[:FINDINGS_SHOWN]:
            print(f"  {plain(line)}")
        if len(lines) > FINDINGS_SHOWN:
            print(f"  and {len(lines) - FINDINGS_SHOWN:,} more, which --out and --json list")


def undone(result: Any) -> None:
    print(f"{result.count:,} items have their earlier label again.")


def found(result: Any) -> None:
    if not result.results:
        print("No items were found.")
    width = max((len(match.label or "") for match in result.results), default=0)
    for query, matches in groupby(result.results, attrgetter("query")):
        print(plain(query))
        for match in matches:
            print(f"  {match.score:6.3f}  {plain(match.label or ''):{width}}  {_item(match)}")


def classified(result: Any) -> None:
    labels = [f"unknown ({p.label}?)" if p.unknown else p.label for p in result.predictions]
    width = max(map(len, labels))
    for label, prediction in zip(labels, result.predictions, strict=True):
        print(f"{plain(label):{width}}  {prediction.confidence:4.0%}  {plain(prediction.id)}")
    if result.accuracy is not None:
        print(f"Accuracy {result.accuracy:.2f}% by {result.protocol_description}.")


def clustered(result: Any) -> None:
    for group in result.clusters:
        labels = [f"{plain(name)} {count:,}" for name, count in group.labels.items()]
        known = f" ({', '.join(labels[:MEMBERS_SHOWN])})" if labels else ""
        print(f"Cluster {group.number}: {group.size:,} items{known}")
        for member in group.typical[:MEMBERS_SHOWN]:
            print(f"  {_item(member)}")
    print(
        f"Suggested count: {result.suggested_count}. Name one with: everlearn relabel INDEX NAME "
        "--cluster NUMBER"
    )


def exported(result: Any) -> None:
    if not hasattr(result, "labels"):
        display.exported(result)
        return
    print(f"onnxruntime agrees with classify on {result.checked} items.")
    print(f"Saved {result.out}: a classifier of {len(result.labels):,} labels.")


def relabelled(result: Any) -> None:
    print(f"Labelled {result.count:,} items.")


def removed(result: Any) -> None:
    print(f"Removed {result.count:,}; {result.total:,} are left.")


def moved(result: Any) -> None:
    if quality := result.quality:
        print(
            f"On {quality.items:,} held-out items, the map reaches a cosine of "
            f"{quality.cosine:.3f}, "
            f"explains {quality.explained_variance:.0%} of the variance, and keeps "
            f"{quality.neighbours_kept:.0f}% of the nearest neighbours."
        )
    restored = f"Restored {result.restored:,}. " * bool(result.restored)
    projected = f"Projected {result.projected:,} from their features. " * bool(result.projected)
    print(f"{restored}{projected}Embedded {result.embedded:,} again, and mapped {result.mapped:,}.")
    print(f"{result.index} now uses {result.model}.")
