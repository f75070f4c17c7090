import base64
import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from helpers import TINY, make_images
from legibility import PHONE, faults_of
from tiny_models import make_texts, tone

import everlearn
from everlearn.runs.results import Change
from everlearn.web.headlines import headlines


@pytest.fixture(scope="module")
def experiment(tmp_path_factory, photos, other_photos):
    out = tmp_path_factory.mktemp("report") / "exp"
    return everlearn.experiment("cifar100-quick", photos, other_photos, out, tasks=4, settings=TINY)


def test_runs_side_by_side_in_one_self_contained_page(experiment, run):
    html = everlearn.report(experiment, run).read_text()
    assert f"{experiment.average_accuracy:.1f}%" in html
    assert html.count("Map of the embeddings") == 2
    assert html.count("data:image/webp") == 2 * 64
    sources = re.findall(r'(?:src|srcset|href)="([^"]*)', html)
    assert all(source.startswith("data:") for source in sources)


def test_updates_that_lowered_accuracy_lead_a_legible_page(page, tmp_path, experiment):
    run = shutil.copytree(experiment, tmp_path / "run")
    for version, accuracy in enumerate((20, 80, 60, 50, 71.5)):
        path = run / "scores" / f"{version}.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"accuracy": [accuracy] * 4}))
    page.goto(everlearn.report(run).as_uri())
    assert page.locator(".headline").all_inner_texts() == [
        "Updates lowered average accuracy by 8.5 points, from 80.0% after the first task to 71.5%.",
        "Learning raised average accuracy by 51.5 points, from 20.0% at the start to 71.5%.",
    ]
    assert faults_of(page) == []
    page.set_viewport_size(PHONE)
    assert faults_of(page) == []
    mean = page.locator(".matrix td b").last
    assert (mean.inner_text(), mean.bounding_box()["x"] < 200) == ("71.5", True)
    chart = page.get_by_alt_text("Average accuracy")
    page.reload()
    svg = base64.b64decode(chart.evaluate("image => image.currentSrc").split(",")[1]).decode()
    scale = chart.bounding_box()["width"] / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])
    assert scale * min(map(float, re.findall(r"font[^;]*?([\d.]+)px", svg))) >= 11


def test_a_good_update_does_not_hide_a_net_loss():
    def version(number, before, after, verdict):
        changes = [Change("Accuracy on cats (%)", before, after)]
        return {"version": number, "parent": number - 1, "changes": changes, "verdict": verdict}

    first, second = headlines(
        {}, [version(1, 90, 80, "It made…"), version(2, 80, 85, "It helped.")]
    )
    assert (first.tone, second.text) == ("worse", "Version 2 helped.")
    assert "lowered accuracy on cats by 5.0 points, from 90.0% at version 0 to 85.0%" in first.text


def test_a_closed_form_run_of_texts_whose_update_did_harm(page, tmp_path, model_folder):
    texts, labels = make_texts(6, 30, seed=0)
    texts = [f"<b>{text}" for text in texts]
    pq.write_table(pa.table({"text": texts, "label": labels}), table := tmp_path / "t.parquet")
    options = {"backbone": model_folder("bert"), "settings": {"projection.labels": True}}
    run = everlearn.train(table, tmp_path / "run", watch=table, **options)
    ruinous = {"projection.width": 2, "projection.own_weight": 0, "projection.labels": False}
    result = everlearn.update(run, make_texts(2, 50, seed=1)[0], settings=ruinous)
    page.set_viewport_size(PHONE)
    page.goto(everlearn.report(run).as_uri())
    assert page.inner_text(".first.worse") == result.verdict.replace("It", "Version 2", 1)
    assert "Version 1 (default)" in page.locator("summary").first.inner_text()
    accuracy, cells = result.changes[-1], page.locator("[open] tr:last-child td").all_inner_texts()
    assert cells[1:3] == [f"{accuracy.before:.1f}", f"{accuracy.after:.1f}"]
    assert page.locator(".texts li").first.inner_text().rpartition(" ")[0] in texts
    assert ("Loss terms" in page.content(), faults_of(page)) == (False, [])


def test_clips_are_shown_by_name(tmp_path, model_folder):
    (clips := tmp_path / "clips").mkdir()
    for hertz in range(300, 1500, 50):
        soundfile.write(clips / f"{hertz}.wav", tone(hertz, 0.3), 16000)
    run = everlearn.train(clips, tmp_path / "run", backbone=model_folder("whisper"))
    assert len(re.findall(r">\d+\.wav <", everlearn.report(run).read_text())) == 6 * 4


def test_labels_stay_text(page, tmp_path, run):
    pixels, labels = make_images(3, 5, seed=0)
    names = np.array(['"><script>alert(1)</script>', r"$\frac$", "_猫"])
    path = everlearn.report(run, out=tmp_path / "r.html", data=(pixels, names[labels]))
    assert "<script" not in path.read_text()
    page.goto(path.as_uri())
    assert set(names) <= set(page.locator(".legend span").all_inner_texts())


def test_deleted_data_does_not_come_back_in_a_report(tmp_path, photos):
    data = shutil.copytree(photos, tmp_path / "data")
    everlearn.train(data, tmp_path / "run", settings=TINY)
    shutil.rmtree(data)
    page = everlearn.report(tmp_path / "run").read_text()
    assert "image/webp" not in page
    assert "data is not at hand" in page


def test_each_tasks_label_column_colours_the_map(tmp_path, run, photos):
    paths = sorted(photos.rglob("*.png"))
    columns = {"image": [p.read_bytes() for p in paths], "kind": [p.parent.name * 2 for p in paths]}
    pq.write_table(pa.table(columns | {"label": ["other"] * len(paths)}), tmp_path / "new.parquet")
    copy = shutil.copytree(run, tmp_path / "run")
    everlearn.update(copy, tmp_path / "new.parquet", label_column="kind")
    assert "</i>class0class0<" in everlearn.report(copy).read_text()
