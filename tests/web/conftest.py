import shutil
import socket
from contextlib import ExitStack, contextmanager
from threading import Thread

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from everlearn.web.service import create_app


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """A tab. A script's error, or a breach of the Content-Security-Policy, fails the test."""
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
    yield page
    page.context.close()
    assert not errors


@contextmanager
def serving(index, token):
    config = uvicorn.Config(create_app(index, token), log_level="warning")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := Thread(target=server.run, args=([listener],), daemon=True)).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        server.should_exit = True
        thread.join()


@pytest.fixture
def visit(page):
    """Serve an index, and open its page."""
    with ExitStack() as servers:

        def visit(index, token=None):
            address = servers.enter_context(serving(index, token))
            page.goto(address + (f"#token={token}" if token else ""))
            expect(page.locator("#browse .card").first).to_be_visible()

        yield visit
        page.close()
