"""Experiments: cut labelled data into tasks, learn them in turn, and score after each."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from everlearn import storage
from everlearn.data.columns import Columns
from everlearn.data.opening import Data
from everlearn.data.scenarios import DEFAULT_TASKS, Scenario, cut_into_tasks
from everlearn.data.splits import few_labels, strata
from everlearn.encoders.run_layout import RUN_FORMAT
from everlearn.errors import EverlearnError
from everlearn.methods import METHODS
from everlearn.runs.defaults import Layers, for_data, resolve
from everlearn.runs.domains import cut_into_domains
from everlearn.runs.folder import RunFolder, creating, finishing
from everlearn.runs.making import finish
from everlearn.runs.plan import Experiment, Plan, Proposal
from everlearn.runs.recipes import packaged_recipe
from everlearn.runs.results import DryRun, ExperimentResult, experiment_result
from everlearn.runs.staging import Staged
from everlearn.runs.training_data import TrainingData
from everlearn.settings import UNLIKE_DOMAINS, Settings, merge
from everlearn.storage import PathLike
from everlearn.strategies import STRATEGIES
from everlearn.training.learner import Learner, save_pretrained


@dataclass(frozen=True)
class ExperimentData:
    """What an experiment learns from and is scored on, as the user named it."""

    train: Data
    test: Data
    transfer_train: Data | None = None
    transfer_test: Data | None = None
    label_column: str | None = None


def is_paths(data: Any) -> bool:
    return isinstance(data, list | tuple) and all(map(storage.is_path, data))


class Benchmark:
    """An experiment's data, listed and cut into tasks but not decoded."""

    def __init__(self, data: ExperimentData, settings: Settings) -> None:
        if (data.transfer_train is None) != (data.transfer_test is None):
            raise EverlearnError("Give --transfer-train and --transfer-test together.")
        label = data.label_column
        if settings.scenario == UNLIKE_DOMAINS:
            self.cut = cut_into_domains(data.train, data.test, label, settings)
        elif settings.scenario != "domain" and any(map(is_paths, (data.train, data.test))):
            raise EverlearnError(
                "Several paths are for --scenario domain or unlike-domains. Otherwise give one "
                "--train and one --test, each a labelled set."
            )
        else:
            self.cut = cut_into_tasks(
                settings.scenario, data.train, data.test, settings.tasks, label, settings.domains
            )
        self.transfer: Scenario | None = None
        if data.transfer_train is not None and data.transfer_test is not None:
            self.transfer = cut_into_tasks(
                "data", data.transfer_train, data.transfer_test, 1, label
            )
        self.data = TrainingData(self.cut.train.dataset, Columns(label=label))

    def propose(self, recipe: str | None, layers: Layers) -> Proposal:
        cut, requested = self.cut, layers.settings
        if requested.pair_column or METHODS[requested.method].takes_pairs(requested.method_options):
            raise EverlearnError(
                "An experiment cuts images into tasks. For pairs, use train and update."
            )
        tasks, names, factor = STRATEGIES[requested.strategy].schedule(cut.tasks, cut.task_names)
        used = few_labels(
            strata(cut.train.labels, cut.train.columns), None, requested.task_fraction
        )
        others = {
            measure: published_figure(recipe, requested, len(scored.classes), measure)
            for measure, scored in (
                ("task_aware_accuracy", cut),
                ("transfer_accuracy", self.transfer),
            )
            if scored
        }
        experiment = Experiment(
            recipe=recipe,
            versions=len(names),
            columns=cut.column_names,
            published=published_figure(recipe, requested, len(cut.classes)),
            published_others={measure: value for measure, value in others.items() if value},
            scores_start=True,
            test_location=cut.test.dataset.location,
        )
        layers = for_data(layers, self.data.dataset)
        plan = Plan(requested=layers.settings, tasks=[], experiment=experiment, classes=cut.classes)
        tasks = tasks * np.isin(np.arange(len(tasks)), used)
        return Proposal(plan, self.data, layers, names, tasks, factor)

    def stage(self, proposal: Proposal, run: RunFolder) -> None:
        """Write the data and the plan into an empty run, for `finish` to carry out."""
        cut, settings = self.cut, proposal.layers.settings
        save_pretrained(settings, run.version_folder(0))
        Learner(settings, run.start_of(1)).check(settings, len(cut.classes))
        parts, skipped = {"test": cut.test, "train": cut.train}, []
        if self.transfer:
            parts |= {"transfer-train": self.transfer.train, "transfer-test": self.transfer.test}
        readable = {}
        for name, part in parts.items():
            versions = proposal.task_of_row if name == "train" else np.zeros_like(part.labels)
            staged = Staged(run.pending / name, part.labels, part.columns, versions)
            readable[name], unread = staged.write(part.dataset, settings, "train" in name)
            skipped += unread
            tested = set(cut.test.columns[readable["test"]].tolist())
            if untested := [n for column, n in enumerate(cut.column_names) if column not in tested]:
                raise EverlearnError(
                    f"{cut.test.dataset.name} has no image for {untested[0]}. Add some."
                )
        run.write_plan(proposal.plan(readable["train"], skipped))


def run_experiment(
    out: Path,
    recipe: PathLike | None,
    options: Mapping[str, Any],
    data: ExperimentData,
    overwrite: bool,
    dry_run: bool,
) -> ExperimentResult | DryRun:
    layers = resolve(recipe, merge({}, options))
    storage.check_output(out, overwrite, RUN_FORMAT)
    benchmark = Benchmark(data, layers.settings)
    proposal = benchmark.propose(None if recipe is None else str(recipe), layers)
    if dry_run:
        return DryRun(out, proposal.explain())
    with creating(out, overwrite) as draft:
        benchmark.stage(proposal, RunFolder(draft))
    with finishing(out) as path:
        finish(RunFolder(path))
    return experiment_result(RunFolder(out))


def published_figure(
    recipe: str | None, settings: Settings, classes: int, measure: str = "average_accuracy"
) -> float | None:
    """Give the paper's figure, if it ran these settings and the data looks right."""

    def essence(of: Settings) -> Settings:
        idle = {"seed": 0, "checkpoint_seconds": 0, "cache": None, "tensorboard": False}
        tasks = of.tasks or len(of.domains or ()) or DEFAULT_TASKS
        return of.model_copy(update=idle | {"compile": False, "tasks": tasks})

    pair = {"method": settings.method, "strategy": settings.strategy}
    for entry in packaged_recipe(recipe).published:
        figure = entry.figures.get(settings.method, {}).get(settings.strategy)
        if (
            figure
            and (classes, measure) == (entry.classes, entry.measure)
            and essence(resolve(recipe, entry.settings | pair).settings) == essence(settings)
        ):
            return figure
    return None
