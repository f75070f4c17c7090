import numpy as np
import pandas as pd
import pytest
from tiny_models import make_texts

import everlearn
from everlearn.indexing import browsing
from everlearn.indexing.browsing import Condition, Filter

TEXTS = ["ÉCOLE at 100%", *make_texts(3, 13, seed=0)[0]]
TABLE = pd.DataFrame(
    {
        "id": [f"t{n}" for n in range(40)],
        "text": TEXTS,
        "label": ["a", "b", None, None] * 10,
        "minutes": range(40),
        'is."open"': [True, False] * 20,
        "day": [f"2026-01-{n % 28 + 1:02}" for n in range(40)],
    }
)


@pytest.fixture(scope="module")
def index(tmp_path_factory, model_folder):
    folder = tmp_path_factory.mktemp("browsing")
    TABLE.to_csv(folder / "table.csv", index=False)
    index = everlearn.Index(
        everlearn.index(model_folder("bert"), folder / "table.csv", folder / "i")
    )
    index.relabel("mine", "t3")
    index.relabel("", "t2")
    return index


def where(*condition):
    return Filter(metadata=[Condition(*condition)])


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (Filter(label="a"), TABLE.label == "a"),
        (Filter(unlabelled=True), TABLE.label.isna() & (TABLE.id != "t3")),
        (Filter(label_source="user"), TABLE.id == "t3"),
        (Filter(text="école"), TABLE.id == "t0"),
        (Filter(text="%"), TABLE.id == "t0"),
        (Filter(label="b", ids=["t0", "t1"]), TABLE.id == "t1"),
        (where("minutes", ">=", "9"), TABLE.minutes >= 9),
        (where("minutes", "<", 2.5), TABLE.minutes < 2.5),
        (where('is."open"', "=", True), TABLE.minutes % 2 == 0),
        (where("day", "<=", "2026-01-03"), TABLE.day <= "2026-01-03"),
        (where("day", "contains", "-2"), TABLE.day.str.contains("-2")),
        (where("day", "=", "' OR 1 --"), TABLE.id == ""),
    ],
)
def test_filters_agree_with_pandas(index, wanted, expected):
    with index.store.reading() as db:
        assert browsing.matching_ids(db, wanted) == list(TABLE.id[expected])


def test_pages_cover_every_item_once(index):
    with index.store.reading() as db:
        pages = [browsing.page_of(db, Filter(), offset, 15) for offset in (0, 15, 999)]
    assert [item.id for page in pages for item in page.items] == list(TABLE.id)


def test_the_map_is_a_bounded_sample_that_keeps_groups_apart(index, monkeypatch):
    monkeypatch.setattr(browsing, "MAP_SAMPLE", 10)
    assert len({(point.x, point.y) for point in browsing.Map(index.store).points()}) == 10
    groups = np.repeat(np.arange(3), 20)
    places = browsing._layout(np.random.default_rng(0).normal(size=(60, 8)) + 9 * np.eye(8)[groups])
    distances = np.linalg.norm(places[:, None] - places, axis=2) + 9 * np.eye(60)
    assert (groups[distances.argmin(1)] == groups).all()
    assert all(np.isfinite(browsing._layout(np.ones((count, 8)))).all() for count in (1, 2, 5))
