"""The command line: its commands, and how it ends on a mistake or a signal."""

import atexit
import gc
import io
import json
import signal
import sys
from typing import NoReturn

from typer import Typer

from everlearn.api import features, indexes, learning
from everlearn.cli import display, index_display
from everlearn.cli.commands import add_command
from everlearn.errors import EverlearnError, is_out_of_memory
from everlearn.progress import plain

app = Typer(
    help="Embeddings from unlabeled data that keep improving as more arrives.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
add_command(app, learning.demo, display.demonstrated, "out")
add_command(app, learning.train, display.any_run, "out")
add_command(app, learning.update, display.any_run)
add_command(app, learning.resume, display.any_run)
add_command(app, learning.drift, display.drifted)
add_command(app, learning.experiment, display.any_run, "train", "test", "out")
add_command(app, learning.report, display.reported)

add_command(app, features.evaluate, display.evaluated, "train", "test")
add_command(app, features.boost, display.boosted, "out")
add_command(app, features.embed, display.embedded, "out")
add_command(app, features.export, index_display.exported, "out")
add_command(app, features.segment, display.segmented, "examples", "out")

add_command(app, indexes.index, index_display.added, "out")
add_command(app, indexes.add, index_display.added)
add_command(app, indexes.search, index_display.found, "k")
add_command(app, indexes.classify, index_display.classified)
add_command(app, indexes.items, index_display.listed)
add_command(app, indexes.suggest, index_display.suggested, "n")
add_command(app, indexes.audit, index_display.audited)
add_command(app, indexes.cluster, index_display.clustered)
add_command(app, indexes.relabel, index_display.relabelled)
add_command(app, indexes.undo, index_display.undone)
add_command(app, indexes.remove, index_display.removed)
add_command(app, indexes.upgrade, index_display.moved)
add_command(app, indexes.rollback, index_display.moved)
add_command(app, indexes.serve, None)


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
    if "--json" in sys.argv and display.is_rank_zero():
        print(json.dumps({"error": message}))
    sys.exit(2)
