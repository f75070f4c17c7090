"""Where a task's metrics go: the run's own file and, if asked for, TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from everlearn.ops.distributed.ranks import is_rank_zero
from everlearn.training.run import Run

Line = dict[str, Any]


@contextmanager
def metrics_log(
    run: Run, version: int, step: int, tensorboard: bool
) -> Iterator[Callable[[Line], None]]:
    """Yield a function that takes each line after `step`. Later lines from before are dropped."""
    if not is_rank_zero():
        yield lambda line: None
        return
    run.write_metrics([m for m in run.metrics() if (m["version"], m["step"]) <= (version, step)])
    with ExitStack() as stack:
        board = None
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            folder = run.folder / "tensorboard" / f"version-{version}"
            board = stack.enter_context(SummaryWriter(folder, purge_step=step + 1, flush_secs=10))

        def write(line: Line) -> None:
            run.log(line)
            terms = {f"terms/{name}": value for name, value in line.get("terms", {}).items()}
            for name, value in (line | terms).items():
                if board and isinstance(value, float):
                    board.add_scalar(name, value, line["step"])

        yield write
