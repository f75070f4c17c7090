"""Say what came of a run: each change in accuracy against its baseline, and bad news first."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from everlearn.runs.storing import LEAST_CHANGE, NEW_DATA

Tone = Literal["worse", "better", "same"]
Version = Mapping[str, Any]
"""The fields of a TrainResult for one version, with its `task` and its `parent`."""


@dataclass(frozen=True)
class Headline:
    text: str
    tone: Tone


def headlines(means: Mapping[int, float], later: Sequence[Version]) -> list[Headline]:
    """Sum a run up, from an experiment's average accuracy by version and any `later` versions."""
    found = [*_of_verdicts(later), *_of_watched_sets(later), *_of_experiment(means)]
    return sorted(found, key=lambda headline: headline.tone != "worse")


def tone_of(verdict: str) -> Tone:
    if verdict.startswith("It did harm"):
        return "worse"
    return "better" if verdict.startswith("It helped") else "same"


def _did_harm(version: Version) -> bool:
    return tone_of(version["verdict"]) == "worse"


def _of_experiment(means: Mapping[int, float]) -> Iterator[Headline]:
    if not means:
        return
    last = max(means)
    if len(means) == 1:
        text = f"Average accuracy is {means[last]:.1f}%, with no earlier score to compare it with."
        yield Headline(text, "same")
    if last > 1 and 1 in means:
        yield _change("Updates", "average accuracy", means[1], "after the first task", means[last])
    if last > 0 and 0 in means:
        yield _change("Learning", "average accuracy", means[0], "at the start", means[last])


def _of_verdicts(versions: Sequence[Version]) -> Iterator[Headline]:
    """The newest version's, and that of the latest harmful one that another was built on."""
    parents = {version["parent"] for version in versions}
    harmful = [v for v in versions if v["version"] in parents and _did_harm(v)]
    for version in [*versions[-1:], *harmful[-1:]]:
        verdict = version["verdict"] or "It was not compared with the version before."
        named = re.sub(r"\b[Ii]t\b", f"version {version['version']}", verdict, count=1)
        yield Headline(named[0].upper() + named[1:], tone_of(verdict))


def _of_watched_sets(versions: Sequence[Version]) -> Iterator[Headline]:
    """Each watched set's change over all updates, since small losses add up."""
    scores: dict[str, list[tuple[int, float]]] = {}
    for version in versions:
        for change in version["changes"]:
            if change.measure.startswith("Accuracy") and NEW_DATA not in change.measure:
                held = scores.setdefault(change.measure.removesuffix(" (%)"), [])
                if not held and change.before is not None:
                    held.append((version["parent"], change.before))
                if change.after is not None and not _did_harm(version):  # else it is passed over
                    held.append((version["version"], change.after))
    for measure, held in scores.items():
        if len(held) > 2:
            (first, before), (last, after) = held[0], held[-1]
            cause, name = f"In all, versions {first + 1} to {last}", "a" + measure[1:]
            yield _change(cause, name, before, f"at version {first}", after)


def _change(cause: str, measure: str, before: float, when: str, after: float) -> Headline:
    gain, span = round(after, 1) - round(before, 1), f"from {before:.1f}% {when} to {after:.1f}%"
    if gain < 0:
        return Headline(f"{cause} lowered {measure} by {-gain:.1f} points, {span}.", "worse")
    if gain > LEAST_CHANGE:
        return Headline(f"{cause} raised {measure} by {gain:.1f} points, {span}.", "better")
    return Headline(f"{cause} barely changed {measure}, {span}.", "same")
