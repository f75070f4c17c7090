"""The manual's examples, run as written on small stand-ins for their data and models."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from helpers import write_images
from scenes import write_scenes
from tiny_models import make_texts
from typer.main import get_command

import everlearn
from everlearn.cli.app import app
from everlearn.gradients.objectives import OBJECTIVES
from everlearn.methods import METHODS
from everlearn.runs import defaults
from everlearn.strategies import STRATEGIES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
IMAGE_FOLDERS = (
    "photos new-photos labelled/train labelled/test sketches cartoons inbox frames unsorted "
    "steel new checked"
)
STAND_INS = {
    "timm/resnet18.a1_in1k": "resnet",
    "timm/vit_small_patch16_224.dino": "resnet",
    "facebook/dinov2-small": "dinov2",
    "google-bert/bert-base-uncased": "bert",
    "sentence-transformers/all-MiniLM-L6-v2": "bert",
}
ONLY_PARSED = re.compile(
    r"serve|--devices|/scratch|cifar100-(paper|forgetting)|runs/(methods|rates)|encoder\.onnx"
)
"""These run until stopped, write outside the folder, or take long. Other tests run their like."""


@pytest.fixture
def workplace(tmp_path, monkeypatch, photos, run, model_folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(defaults.MOST_EPOCHS, "cpu", 1)
    for registry in (METHODS, STRATEGIES, OBJECTIVES):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))
    for name in IMAGE_FOLDERS.split():
        shutil.copytree(photos, name)
    write_images(Path("cifar100"), classes=5, each=4, seed=0)
    shutil.copytree(photos / "class0", "photos/2019")
    for name in ("query.jpg", "photos/0001.jpg"):
        shutil.copy(photos / "class1/012.png", name)
    labelled = set(re.findall(r"steel/\d+\.jpg", (ROOT / "docs/tutorial.md").read_text()))
    for name, file in zip(sorted(labelled), sorted(Path("steel").glob("*/*"))[::4], strict=True):
        file.rename(name)
    for name in ("scenes", "examples"):
        write_scenes(Path(name, "images"), Path(name, "masks"), 2, seed=0)
    texts, labels = make_texts(3, 12, seed=0)
    for name in ("questions", "queries", "train", "test"):
        rows = [f"{text},{label}" for text, label in zip(texts, labels, strict=True)]
        Path(f"{name}.csv").write_text("\n".join(["text,label", *rows]))
    Path("pairs.csv").write_text("\n".join(["image,text", *(f"query.jpg,{t}" for t in texts)]))
    tickets = (f"{row},card,2026-02-01" for row in rows)
    Path("tickets.csv").write_text("\n".join(["text,label,product,date", *tickets]))
    shutil.copytree(run, "run")
    everlearn.index("run", "photos", "index")
    everlearn.index(model_folder("bert"), "tickets.csv", "tickets")


def make_room(text):
    """Examples on one page may each make the same thing."""
    for out in re.findall(r'(?:--out |out=")([\w/.-]+)', text):
        shutil.rmtree(out, ignore_errors=True)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_examples(page, workplace, model_folder):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 32, 32), torch.nn.Flatten())
    module.add_module("head", torch.nn.Sequential(torch.nn.Linear(32, 8)))
    names, command = {"everlearn": everlearn, "module": module}, get_command(app)
    names["texts"], names["labels"] = make_texts(3, 12, seed=0)
    for language, text in EXAMPLE.findall(page.read_text()):
        for model, family in STAND_INS.items():
            text = text.replace(model, str(model_folder(family))) if model in text else text
        if language == "python":
            make_room(text)
            exec(text, names)
        for line in re.findall(r"^everlearn (.*)", text.replace("\\\n", " "), re.MULTILINE):
            verb, *arguments = shlex.split(
                line.replace("--cluster 3", "--cluster 1"), comments=True
            )
            if ONLY_PARSED.search(line):
                command.commands[verb].make_context(verb, arguments)
            else:
                make_room(line)
                assert not command.main([verb, *arguments], standalone_mode=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, section in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        assert (path := page.parent / target if target else page).exists()
        if section:
            assert f"# {section.replace('-', ' ')}\n" in path.read_text().lower()


def test_pages_that_the_source_names_exist():
    sources = [file for kind in ("py", "yaml") for file in (ROOT / "src").rglob(f"*.{kind}")]
    named = {page for file in sources for page in re.findall(r"docs/\w+\.md", file.read_text())}
    assert "docs/models.md" in named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
