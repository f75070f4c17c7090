"""Import the plugins that the user installed or named. No stored file has a say in which."""

import logging
import os
import sys
import threading
from collections.abc import Sequence
from functools import cache
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from everlearn.errors import EverlearnError, first_line

ENTRY_POINTS = "everlearn.plugins"
VARIABLE = "EVERLEARN_PLUGINS"
"""Files, joined as in PATH. Worker processes inherit it."""
MODULE_PREFIX = "everlearn_plugin_"

Files = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None

_imported: set[object] = set()
_lock = threading.RLock()  # decoding threads look views up, and must wait for an import to end


def load_plugins(files: Files = None) -> None:
    """Import each installed plugin, each in the environment variable, and `files`, once."""
    inherited = list(filter(None, os.environ.get(VARIABLE, "").split(os.pathsep)))
    named = [files] if isinstance(files, str | os.PathLike) else files or []
    paths = dict.fromkeys(Path(file).expanduser().resolve() for file in (*inherited, *named))
    with _lock:
        for plugin in (*_installed(), *paths):
            if plugin not in _imported:
                _import_file(plugin) if isinstance(plugin, Path) else _import_installed(plugin)
    if named:
        os.environ[VARIABLE] = os.pathsep.join(map(str, paths))


def origin_of(component: Any) -> str:
    """Name the file or module that a component comes from, for a message to quote."""
    module = str(getattr(component, "__module__", component))
    if module == "__main__":
        return Path(getattr(sys.modules[module], "__file__", "a Python session")).name
    return f"{module.removeprefix(MODULE_PREFIX)}.py" if MODULE_PREFIX in module else module


@cache
def _installed() -> list[Any]:
    return list(entry_points(group=ENTRY_POINTS))


def _import_installed(entry: Any) -> None:
    _imported.add(entry)
    try:
        entry.load()
    except Exception as error:  # it must not stop the work that does not need it
        logging.getLogger("everlearn").warning(
            f"The installed plugin '{entry.name}' is left out: {first_line(error)}"
        )


def _import_file(path: Path) -> None:
    spec = spec_from_file_location(MODULE_PREFIX + path.stem, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise EverlearnError(f"The plugin {path} is not a .py file. Check --plugin and {VARIABLE}.")
    _imported.add(path)  # first, since the plugin may itself look a name up
    sys.modules[spec.name] = module = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        _imported.remove(path)
        raise EverlearnError(
            f"The plugin {path} failed ({type(error).__name__}: {first_line(error)}). "
            f"Run 'python {path}' to see where."
        ) from error
