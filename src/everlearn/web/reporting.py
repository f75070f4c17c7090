"""Gather what the report shows of one run or several, and write the page."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from PIL import ImageOps

from everlearn import storage
from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, Reader, concatenate
from everlearn.data.images import decode_image
from everlearn.data.opening import Data, open_data
from everlearn.encoders.loading import load
from everlearn.encoders.versions import standing
from everlearn.errors import EverlearnError
from everlearn.ops.vote import nearest_others
from everlearn.progress import log
from everlearn.runs.folder import SUMMARY, RunFolder
from everlearn.runs.plan import Plan
from everlearn.runs.results import experiment_result, train_result
from everlearn.runs.sweeps import SWEEP_FORMAT
from everlearn.storage import PathLike, as_path
from everlearn.web.report import Gallery, RunView, Thumbnail, render_report

SAMPLE = 1500
QUERIES, NEIGHBOURS = 8, 7
THUMBNAIL_SIDE = 96


def write_report(
    runs: Sequence[PathLike], out: PathLike | None, data: Data | None, overwrite: bool
) -> Path:
    if not runs:
        raise EverlearnError("Name at least one run to report on.")
    folders = [as_path(run) for run in runs]
    opened = [
        RunFolder.open(run)
        for folder in folders
        for run in (_runs_of(folder) if SWEEP_FORMAT.holds(folder) else [folder])
    ]
    path = folders[0] / "report.html" if out is None else as_path(out)
    storage.check_output(path, overwrite or out is None)
    shown = None if data is None else open_data(data, split="test")
    names = [run.path.resolve().name for run in opened]
    if len(set(names)) < len(names):
        names = [str(run.path) for run in opened]
    opening = cache(open_data)  # a sweep's runs share their data
    views = [
        _view(run, name, shown or _recorded_data(run.plan, opening))
        for run, name in zip(opened, names, strict=True)
    ]
    storage.write_text(path, render_report(views))
    return path


def _runs_of(sweep: Path) -> list[Path]:
    return sorted(standing(sweep).glob("runs/[!.]*"))


def _view(run: RunFolder, name: str, shown: Dataset | None) -> RunView:
    plan, metrics = run.plan, [line for line in run.metrics() if "terms" in line]
    scored = plan.experiment and run.scores_path(plan.experiment.versions).exists()
    versions = [
        {**vars(train_result(run, n, n, (plan, metrics))), "task": plan.tasks[n - 1]}
        for n in run.versions
        if (run.version_folder(n) / SUMMARY).exists()
    ]
    settings = plan.tasks[-1].settings
    text = yaml.safe_dump(
        settings.model_dump(mode="json"), sort_keys=False, default_flow_style=None
    )
    return RunView(
        name=name,
        settings=settings,
        settings_text=text,
        finished=run.is_finished(plan),
        versions=versions,
        metrics=metrics,
        scores=vars(experiment_result(run)) if scored else None,
        gallery=_gallery(run, shown) if shown and run.newest else None,
    )


def _recorded_data(plan: Plan, opening: Callable[..., Dataset]) -> Dataset | None:
    places = [(task.location, task.label_column) for task in plan.tasks]
    if plan.experiment:
        places[: plan.experiment.versions] = [(plan.experiment.test_location, places[0][1])]
    parts = []
    for place, column in dict(places).items():
        try:
            parts += [opening(place, "image", Columns(label=column), "test")] if place else []
        except EverlearnError as error:
            log.info(f"The report shows no images of {place}: {error}")
    return concatenate(parts, "the run's data") if parts else None


def _gallery(run: RunFolder, shown: Dataset) -> Gallery:
    sample = shown.sample(SAMPLE)
    embedded = load(run.path).embed_all(sample)
    sample, vectors = sample.select(embedded.rows), torch.as_tensor(embedded.vectors)
    # Random images, with as many different labels as there are.
    shuffled = np.random.default_rng(0).permutation(len(sample)).tolist()
    distinct = {sample.labels[row]: row for row in shuffled}.values()
    queries = list(dict.fromkeys([*distinct, *shuffled]))[:QUERIES]
    neighbours = nearest_others(vectors, NEIGHBOURS)[1]
    strips = [[query, *neighbours[query].tolist()] for query in queries]

    def thumbnail(item: Any) -> Any:
        image = decode_image(item, THUMBNAIL_SIDE)
        return ImageOps.fit(image, (min(THUMBNAIL_SIDE, *image.size),) * 2)

    needed = sorted({row for strip in strips for row in strip})
    pictures = {needed[at]: picture for at, picture in Reader(sample.select(needed), thumbnail)}
    return Gallery(
        vectors=vectors.numpy(),
        labels=list(sample.labels),
        strips=[
            [Thumbnail(pictures[row], sample.labels[row]) for row in strip] for strip in strips
        ],
    )
