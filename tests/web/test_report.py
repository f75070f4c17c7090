import base64
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from helpers import TINY, make_images

import everlearn


def test_runs_side_by_side_in_one_self_contained_page(tmp_path, run, photos, other_photos):
    result = everlearn.experiment(
        "cifar100-quick", photos, other_photos, tmp_path / "exp", tasks=2, settings=TINY
    )
    page = everlearn.report(result, run).read_text()
    assert f"{result.average_accuracy:.1f}%" in page
    assert page.count("Map of the embeddings") == 2
    assert page.count("data:image/webp") == 2 * 64
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))


def test_labels_stay_text(tmp_path, run):
    pixels, labels = make_images(3, 5, seed=0)
    names = np.array(['"><script>alert(1)</script>', r"$\frac$", "_猫"])
    page = everlearn.report(run, out=tmp_path / "r.html", data=(pixels, names[labels])).read_text()
    assert "<script" not in page
    charts = [base64.b64decode(svg) for svg in re.findall(r'svg\+xml;base64,([^"]*)', page)]
    assert {r"$\frac$", "_猫"} <= set(ElementTree.fromstring(charts[-1]).itertext())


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
    chart = re.findall(r'svg\+xml;base64,([^"]*)', everlearn.report(copy).read_text())[-1]
    assert b"class0class0" in base64.b64decode(chart)
