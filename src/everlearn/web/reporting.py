"""Gather what the report shows of one run or several, and write the page."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from PIL import Image, ImageOps

from everlearn import storage
from everlearn.data.columns import Columns
from everlearn.data.dataset import Dataset, Reader, concatenate
from everlearn.data.images import decode_image
from everlearn.data.opening import Data, open_data
from everlearn.data.texts import decode_text
from everlearn.encoders.loading import load
from everlearn.encoders.run_layout import standing
from everlearn.errors import EverlearnError
from everlearn.ops.graph import cosine_neighbours
from everlearn.progress import log
from everlearn.runs.folder import SUMMARY, RunFolder
from everlearn.runs.plan import Plan
from everlearn.runs.results import experiment_result, train_result
from everlearn.runs.sweeps import SWEEP_FORMAT
from everlearn.storage import PathLike, as_path
from everlearn.web.headlines import Version
from everlearn.web.report import Example, Gallery, RunView, render_report

SAMPLE = 1500
QUERIES, NEIGHBOURS = 8, 7
TEXT_QUERIES, TEXT_NEIGHBOURS = 6, 3
THUMBNAIL_SIDE, LONGEST_TEXT = 96, 200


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
    names = [run.path.resolve().name for run in opened]
    if len(set(names)) < len(names):
        names = [str(run.path) for run in opened]
    opening = cache(open_data)  # a sweep's runs share their data
    modalities = [run.plan.requested.modality for run in opened]
    given = {} if data is None else {m: open_data(data, m, split="test") for m in set(modalities)}
    views = [
        _view(run, name, given.get(modality) or _recorded_data(run.plan, opening))
        for run, name, modality in zip(opened, names, modalities, strict=True)
    ]
    storage.write_text(path, render_report(views))
    return path


def _runs_of(sweep: Path) -> list[Path]:
    return sorted(standing(sweep).glob("runs/[!.]*"))


def _view(run: RunFolder, name: str, shown: Dataset | None) -> RunView:
    plan, metrics = run.plan, [line for line in run.metrics() if "terms" in line]
    versions: list[Version] = [
        vars(train_result(run, n, n, (plan, metrics)))
        | {"task": plan.tasks[n - 1], "parent": run.parent_of(n)}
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
        default_version=run.default_version,
        metrics=metrics,
        scores=vars(experiment_result(run)) if run.is_scored(plan) else None,
        gallery=_gallery(run, shown) if shown and run.newest else None,
    )


def _recorded_data(plan: Plan, opening: Callable[..., Dataset]) -> Dataset | None:
    places = [(task.location, Columns(task.text_column, task.label_column)) for task in plan.tasks]
    if plan.experiment:
        places[: plan.experiment.versions] = [(plan.experiment.test_location, places[0][1])]
    parts = []
    for place, columns in dict(places).items():
        try:
            parts += [opening(place, plan.requested.modality, columns, "test")] if place else []
        except EverlearnError as error:
            log.info(f"The report shows no items of {place}: {error}")
    return concatenate(parts, "the run's data") if parts else None


def _gallery(run: RunFolder, shown: Dataset) -> Gallery:
    sample, encoder = shown.sample(SAMPLE), load(run.path)
    embedded = encoder.embed_all(sample)
    sample, vectors = sample.select(embedded.rows), embedded.vectors
    is_image = encoder.modality == "image"
    count, k = (QUERIES, NEIGHBOURS) if is_image else (TEXT_QUERIES, TEXT_NEIGHBOURS)
    # Random items, with as many different labels as there are.
    shuffled = np.random.default_rng(0).permutation(len(sample)).tolist()
    distinct = {sample.labels[row]: row for row in shuffled}.values()
    queries = list(dict.fromkeys([*distinct, *shuffled]))[:count]
    neighbours = cosine_neighbours(vectors, k)[1]
    strips = [[query, *neighbours[query].tolist()] for query in queries]
    needed = sorted({row for strip in strips for row in strip})
    contents: dict[int, Image.Image | str] = {row: Path(sample.ids[row]).name for row in needed}
    if encoder.modality != "audio":
        reader = Reader(sample.select(needed), _thumbnail if is_image else _excerpt)
        contents = {needed[at]: content for at, content in reader}
    return Gallery(
        vectors=vectors,
        labels=list(sample.labels),
        strips=[[Example(contents[row], sample.labels[row]) for row in strip] for strip in strips],
    )


def _thumbnail(item: Any) -> Any:
    image = decode_image(item, THUMBNAIL_SIDE)
    return ImageOps.fit(image, (min(THUMBNAIL_SIDE, *image.size),) * 2)


def _excerpt(item: Any) -> str:
    text = decode_text(item)
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "…"
