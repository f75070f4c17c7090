import io
import re

import pytest
from fastapi.testclient import TestClient
from PIL import Image
from tiny_models import make_texts

import everlearn
from everlearn import EverlearnError
from everlearn.web import service

TOKEN = "a-secret-that-is-long"


@pytest.fixture
def index(tmp_path, run, photos):
    return everlearn.index(run, photos, tmp_path / "index").index


def app(index, token=None):
    return service.create_app(everlearn.Index(index), token)


def client(index, token=None, host="localhost"):
    return TestClient(app(index, token), base_url=f"http://{host}")


def test_endpoints_agree_with_the_verbs(index, other_photos):
    query, http = other_photos / "class1/006.png", client(index)
    found = http.post("/api/search?k=3", content=query.read_bytes()).json()["results"]
    assert [r["id"] for r in found] == [r.id for r in everlearn.search(index, query, 3).results]
    (voted,) = http.post("/api/classify", content=query.read_bytes()).json()["predictions"]
    assert voted["label"] == everlearn.classify(index, query).predictions[0].label
    everlearn.add(index, other_photos)
    assert http.post("/api/search", content=query.read_bytes()).json()["results"][0]["id"] == str(
        query
    )
    refused = http.post("/api/search", content=str(query))
    assert (refused.status_code, "can be read" in refused.json()["error"]) == (400, True)


def test_a_picture_or_a_pdf_sent_to_a_text_index_gets_a_message(tmp_path, model_folder):
    index = everlearn.index(model_folder("bert"), make_texts(2, 2, seed=0), tmp_path / "index")
    Image.new("RGB", (20, 20)).save(picture := io.BytesIO(), "JPEG")
    for body in (picture.getvalue(), b"%PDF-1.4\n1 0 obj"):
        answer = client(index).post("/api/classify", content=body)
        assert (answer.status_code, "not text" in answer.json()["error"]) == (400, True)


def test_a_cluster_that_was_remade_in_another_tab_is_not_named(index):
    http = client(index)
    shown = http.post("/api/clusters?count=4").json()["clusters"][0]
    http.post("/api/clusters?count=2")
    change = {"label": "x", "cluster": shown["number"], "grouping": shown["grouping"]}
    assert "made anew" in http.post("/api/labels", json=change).json()["error"]


def test_only_indexed_pictures_are_served(index, photos, other_photos):
    http = client(index)
    shown = http.get("/api/preview", params={"id": str(photos / "class0/000.png")})
    assert Image.open(io.BytesIO(shown.content)).size == (24, 24)
    for name in (other_photos / "class0/000.png", "../index.json", "' OR '1'='1"):
        assert http.get("/api/preview", params={"id": str(name)}).status_code == 404
    assert http.get("/%2e%2e/service.py").status_code == 404


def test_other_sites_and_large_uploads_are_refused(index, photos, monkeypatch):
    change, http = {"label": "new", "ids": [str(photos)]}, client(index)
    for headers in ({"Origin": "http://other.test"}, {"Origin": "null"}, {"Host": "other.test"}):
        assert http.post("/api/labels", json=change, headers=headers).status_code == 403
    assert everlearn.search(index, photos / "class0/000.png").results[0].label == "class0"
    own = {"Origin": "http://localhost"}
    assert http.post("/api/labels", json=change, headers=own).json() == {"count": 48}
    monkeypatch.setattr(service, "LARGEST_UPLOAD", 10)
    assert http.post("/api/search", content=b"x" * 11).status_code == 413
    assert http.post("/api/search", content=iter([b"x" * 11])).status_code == 411


def test_off_loopback_needs_a_token(index, monkeypatch):
    monkeypatch.delenv("EVERLEARN_TOKEN", raising=False)
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it listened"))
    for host in ("0.0.0.0", "", "example.test"):
        with pytest.raises(EverlearnError, match="needs a token"):
            everlearn.serve(index, host=host)
    http = client(index, TOKEN, host="example.test")
    codes = [
        http.get("/api/index", headers={"Authorization": f"Bearer {token}"}).status_code
        for token in ("x", TOKEN[:-1], TOKEN)
    ]
    assert codes == [401, 401, 200]


def test_filters_are_structured_and_mistakes_are_explained(index):
    http = client(index)
    page = http.post("/api/items", json={"filter": {"label": "class1"}, "limit": 5}).json()
    assert (page["total"], [item["label"] for item in page["items"]]) == (12, ["class1"] * 5)
    condition = {"column": "a", "operator": "= 1 OR 1 =", "value": 1}
    for wrong, name in (({"lable": "x"}, "lable"), ({"metadata": [condition]}, "operator")):
        answer = http.post("/api/ids", json={"filter": wrong})
        assert (answer.status_code, f"The {name} cannot" in answer.json()["error"]) == (422, True)


def test_remove_takes_only_ids(index, photos):
    http = client(index)
    assert http.post("/api/remove", json={"ids": [str(photos)]}).status_code == 400
    removal = {"ids": [str(photos / "class0/000.png")]}
    assert http.post("/api/remove", json=removal).json() == {"count": 1}
    assert http.get("/api/index").json()["total"] == 47


def test_no_error_speaks_of_the_command_line(tmp_path, run, photos):
    http = client(everlearn.index(run, sorted(photos.glob("class0/*"))[:3], tmp_path / "index"))
    for answer in (
        http.post("/api/undo"),
        http.post("/api/clusters"),
        http.post("/api/labels", json={"label": "x"}),
        http.post("/api/labels", json={"label": "x", "cluster": 1}),
        http.post("/api/search?k=many"),
        http.get("/api/suggestions?n=0"),
    ):
        assert not re.search("--|everlearn", answer.json()["error"])
