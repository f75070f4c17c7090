import os
from functools import cache
from importlib.util import find_spec

import pytest
from helpers import TINY, write_images
from hypothesis import settings
from tiny_models import save_family

import everlearn

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
os.environ["EVERLEARN_RUNTIME"] = "torch"  # tracing each tiny model would take minutes


@pytest.fixture
def graphs(monkeypatch, tmp_path):
    """Let graphs be used as they are by default, and give the folder that they are kept in."""
    if not find_spec("openvino"):
        pytest.skip("OpenVINO is not installed on this kind of CPU")
    monkeypatch.delenv("EVERLEARN_RUNTIME")
    monkeypatch.setenv("EVERLEARN_DEVICE", "cpu")
    monkeypatch.setenv("EVERLEARN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "graphs"


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("photos"), classes=4, each=12, seed=0)


@pytest.fixture(scope="session")
def other_photos(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("other"), classes=4, each=6, seed=1)


@pytest.fixture(scope="session")
def run(tmp_path_factory, photos, other_photos):
    """A run with two versions. Tests must not change it."""
    folder = tmp_path_factory.mktemp("runs") / "run"
    everlearn.train(photos, folder, settings=TINY)
    everlearn.update(folder, other_photos)
    return folder


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setenv("EVERLEARN_PRECISION", "float32")


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    """The folder of a tiny model, by family."""
    return cache(lambda family: save_family(family, tmp_path_factory.mktemp(family)))
