"""Turn a verb into a command: its signature gives the arguments, and its docstring the help."""

import inspect
import re
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any

from typer import Argument, Option, Typer

from everlearn.cli.display import show
from everlearn.errors import EverlearnError

HIDDEN = "Python only"
"""An argument whose help starts so is left out of `--help`."""
JSON = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def add_command(
    app: Typer, verb: Callable[..., Any], display: Callable[[Any], None] | None, *options: str
) -> None:
    """Offer `verb` as a command. `options` are positional in Python, and --named in the shell."""
    summary, helps = read_docstring(verb)
    parameters = inspect.signature(verb).parameters.values()

    def command(json: bool = False, **given: Any) -> None:
        if "settings" in given:
            given["settings"] = _parse_settings(given["settings"] or [])
        listed = [v for p in parameters if p.kind is p.VAR_POSITIONAL for v in given.pop(p.name)]
        result = verb(*listed, **given)
        if display:
            show(verb.__name__, result, json, display)

    typed = [_for_typer(p, helps[p.name], p.name in options) for p in parameters]
    if display:
        typed.append(Parameter("json", Parameter.KEYWORD_ONLY, default=False, annotation=JSON))
    command.__signature__ = inspect.Signature(typed)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in typed}
    app.command(verb.__name__, help=summary)(command)


def read_docstring(verb: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """Split a docstring into what the verb is for, and the help of each argument."""
    summary, _, arguments = inspect.cleandoc(verb.__doc__ or "").partition("\nArgs:")
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
    helps = {name: " ".join(text.split()) for name, text in entries}
    return re.sub(r"(?<=\S)\n(?=\S)", " ", summary), helps


def _for_typer(parameter: Parameter, text: str, is_option: bool) -> Parameter:
    name, kind = parameter.name, _shell_type(parameter)
    if is_option or parameter.kind is parameter.KEYWORD_ONLY:
        flags, metavar = [f"--{name.replace('_', '-')}"], None
        if name == "settings":
            flags, metavar = ["--set", *flags], "NAME=VALUE"
        elif len(name) == 1:
            flags.insert(0, f"-{name}")
        elif parameter.default is True:
            flags = [f"{flags[0]}/--no-{flags[0][2:]}"]
        elif parameter.annotation.startswith(("Data", "PathLike")):
            metavar = "DATA" if parameter.annotation.startswith("Data") else "PATH"
        info = Option(*flags, help=text, metavar=metavar, hidden=text.startswith(HIDDEN))
    else:
        info = Argument(help=text, metavar=name.upper())
    annotation = Annotated[kind | None if parameter.default is None else kind, info]  # type: ignore[valid-type]
    return parameter.replace(kind=Parameter.KEYWORD_ONLY, annotation=annotation)


def _shell_type(parameter: Parameter) -> Any:
    """Choose what the shell passes. Annotations are read as text, since their types load late."""
    accepted = parameter.annotation.split(" | ")
    if parameter.kind is parameter.VAR_POSITIONAL:
        return list[str]
    if "str" not in accepted and any(kind.startswith(("Sequence", "Mapping")) for kind in accepted):
        return list[str]
    return next((kind for kind in (str, float, int, bool) if kind.__name__ in accepted), str)


def _parse_settings(pairs: list[str]) -> dict[str, Any]:
    import yaml

    settings = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        try:
            settings[name.strip()] = yaml.safe_load(value)
        except yaml.YAMLError:
            equals = ""
        if not equals:
            raise EverlearnError(f"--set takes NAME=VALUE, as in optimizer.lr=0.001, not '{pair}'.")
    return settings
