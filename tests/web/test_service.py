import io
import shutil
import socket
from contextlib import contextmanager
from threading import Thread

import pytest
import uvicorn
from fastapi.testclient import TestClient
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from tiny_models import make_texts

import everlearn
from everlearn import EverlearnError
from everlearn.web import service

TOKEN = "a-secret-that-is-long"
MARKUP = '<img src=x onerror="document.title=1">'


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


@contextmanager
def opened_page(index, token=None):
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    server = uvicorn.Server(uvicorn.Config(app(index, token), log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener, sync_playwright() as playwright:
        port = listener.getsockname()[1]
        (thread := Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            page = playwright.chromium.launch(
                executable_path=chromium, args=["--disable-quic"]
            ).new_page()
            expect.set_options(timeout=30_000)
            page.goto(f"http://127.0.0.1:{port}/" + (f"#token={token}" if token else ""))
            yield page
        finally:
            server.should_exit = True
            thread.join()


def test_the_page_searches_images_and_fixes_labels(index, photos):
    query = photos / "class2/024.png"
    with opened_page(index, TOKEN) as page:
        page.set_input_files("#file", query)
        expect(page.locator("#results img")).to_have_count(16)
        expect(page.locator("#verdict")).to_contain_text("Most likely class")
        page.locator("#results input").first.fill("corrected")
        page.keyboard.press("Enter")
        expect(page.locator("#message")).to_contain_text("Saved")
    assert everlearn.search(index, query).results[0].label == "corrected"


def test_the_page_browses_clusters_and_keeps_markup_as_text(tmp_path, model_folder):
    texts = [MARKUP, *make_texts(2, 10, seed=0)[0]]
    index = everlearn.index(model_folder("bert"), texts, tmp_path / "index")
    with opened_page(index) as page:
        page.fill("#count", "2")
        page.click("text=Find clusters")
        expect(page.locator("#clusters section")).to_have_count(2)
        page.get_by_label("Name").first.fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator(".labels").first).to_contain_text(MARKUP)
        page.click("#undo")
        expect(page.locator(".labels").first).to_be_empty()
        page.fill("#text", MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator("#results .content").first).to_have_text(MARKUP)
        assert (page.locator("img").count(), page.title()) == (0, "everlearn")
