import ast
import inspect
import io
import json
import shutil
import subprocess
import sys
from importlib import import_module

import pytest
import torch
from helpers import TINY
from typer.main import get_command

import everlearn
from everlearn.cli.app import app, main
from everlearn.cli.commands import read_docstring
from everlearn.runs.recipes import PACKAGED

SMALL = [part for name, value in TINY.items() for part in ("--set", f"{name}={value}")]


@pytest.fixture
def cli(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["everlearn", *map(str, arguments)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "everlearn", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "experiment" in done.stdout
    assert "torch" not in done.stderr


VERBS = [name for name in everlearn.__all__ if name.islower()]


def test_every_verb_but_load_is_a_command():
    assert set(get_command(app).commands) == set(VERBS) - {"load"}


@pytest.mark.parametrize("name", VERBS)
def test_a_verb_explains_each_argument(name):
    verb = getattr(everlearn, name)
    assert list(read_docstring(verb)[1]) == list(inspect.signature(verb).parameters)


def test_type_checkers_see_the_types_that_load_late():
    source = ast.parse(inspect.getsource(everlearn))
    imports = next(node for node in source.body if isinstance(node, ast.If)).body
    declared = {alias.name: line.module for line in imports for alias in line.names}
    assert set(declared) == set(everlearn.__all__) - {*VERBS, "EverlearnError"}
    for name, module in declared.items():
        assert getattr(everlearn, name) is getattr(import_module(module), name)


def test_json_is_alone_on_standard_output(cli, tmp_path, photos):
    data = ("--train", photos, "--test", photos)
    code, out, _ = cli(
        "experiment",
        "cifar100-quick",
        *data,
        "--out",
        tmp_path / "r",
        "--tasks",
        2,
        *SMALL,
        "--json",
    )
    keys = {"average_accuracy", "forgetting", "forward_transfer", "accuracy_matrix", "protocol"}
    assert code == 0
    assert set(json.loads(out)) >= keys | {"train_seconds", "images_per_second"}
    assert (
        json.loads(cli("evaluate", tmp_path / "r", *data, "--json")[1])["protocol"] == "classifier"
    )
    assert "Average accuracy" in cli("resume", tmp_path / "r")[1]


def test_the_main_job_for_people(cli, tmp_path, photos):
    run = tmp_path / "run"
    assert f"Saved {run}@1" in cli("train", photos, "--out", run, *SMALL)[1]
    assert f"Saved {run}@2" in cli("update", run, photos)[1]
    assert (
        "by kNN (k = 20" in cli("evaluate", run, "--train", photos, "--test", photos, "-k", 20)[1]
    )
    assert cli("report", run)[1] == f"Report: {run / 'report.html'}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "absent", "--out", "run"], "Nothing found at 'absent'"),
        (["train", ".", "--out", "run", "--set", "epochs"], "NAME=VALUE"),
        (["resume", "."], "not a run folder"),
        (["train", "", "--out", "run"], "A path is empty"),
        (["train", ".", "--out", ""], "A path is empty"),
        (["train", "~nobody-at-all", "--out", "run"], "Nothing found"),
        (["train", ".", "--out", f"{__file__}/run"], "not a folder that you can write in"),
    ],
)
def test_a_mistake_is_one_line_and_exit_code_2(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    code, out, err = cli(*arguments)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_running_out_of_memory_names_the_options(cli, tmp_path, photos, monkeypatch):
    monkeypatch.setattr(
        "everlearn.training.trainer.Trainer.step", lambda *_: torch.empty(2**60, dtype=torch.uint8)
    )
    code, _, err = cli("train", photos, "--out", tmp_path / "run", *SMALL)
    assert code == 2
    assert "--batch-size" in err


def test_demo_ends_with_the_reports_path(cli, tmp_path, monkeypatch):
    (tmp_path / "demo.yaml").write_text(PACKAGED["demo"].read_text() + "\nepochs: 1\n")
    monkeypatch.setitem(PACKAGED, "demo", tmp_path / "demo.yaml")
    code, out, _ = cli("demo", "--out", tmp_path / "run")
    assert (code, out.splitlines()[-1]) == (0, f"Report: {tmp_path / 'run' / 'report.html'}")
    assert "Nearest neighbours" in (tmp_path / "run" / "report.html").read_text()


def test_boost_and_embed_for_people(cli, tmp_path, run, photos):
    code, out, _ = cli("boost", run, photos, "--out", tmp_path / "e", "--trial-passes", 400)
    assert code == 0
    assert all(word in out for word in ("+ kl", "+ dino", "not tried", "kept", "Recipe:"))
    assert (
        "Embedded 48 items" in cli("embed", tmp_path / "e", photos, "--out", tmp_path / "v.npy")[1]
    )


def test_odd_paths_and_labels_on_a_plain_terminal(cli, tmp_path, photos, monkeypatch):
    home = tmp_path / "Fotos [2024] é"
    shutil.copytree(photos / "class0", home / "set [a]/猫 [bold]")
    shutil.copytree(photos / "class1", home / "set [b]/=1+1")
    run, index = home / "run [1]", home / "index [1]"
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    for arguments in [
        ("train", home / "set*", "--out", run, *SMALL),
        ("update", run, home / "set [a]"),
        ("index", f"{run}@1", home / "set*", "--out", index),
        ("upgrade", index, run, home / "set*"),
        ("search", index, photos / "class0/000.png", "-k", 24),
    ]:
        code, _, err = cli(*arguments)
        assert code == 0, err
    terminal.seek(0)
    said = terminal.read()
    assert r"\u732b [bold]" in said
    assert "=1+1" in said
