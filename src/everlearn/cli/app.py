"""The entry point, and how it ends."""

import atexit
import gc
import io
import json
import signal
import sys
from typing import NoReturn

from typer import Typer

from everlearn.cli import display, features, indexes, learning
from everlearn.errors import EverlearnError, is_out_of_memory
from everlearn.progress import plain

app = Typer(
    help="Embeddings from unlabeled data that keep improving as more arrives.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(learning.commands)
app.add_typer(features.commands)
app.add_typer(indexes.commands)


def main() -> None:
    # The libraries' million objects are not garbage. Searching them takes a third of the start-up.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, _interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label need not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="everlearn")
    except EverlearnError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error}. Check the path, its permissions and the free space, then try again.")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _fail(
            "Out of memory. Use a smaller model, or lower whichever of --batch-size, --image-size, "
            "--sample and --bank-size the command has."
        )


def _interrupt(number: int, frame: object) -> NoReturn:
    """Stop as on Ctrl-C. A scheduler and torchrun may both ask, so the checkpoint gets its time."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _fail(message: str) -> NoReturn:
    print(f"Error: {plain(message)}", file=sys.stderr)
    if "--json" in sys.argv and not display.is_follower():
        print(json.dumps({"error": message}))
    sys.exit(2)
