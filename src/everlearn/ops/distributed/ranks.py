"""Run a verb on rank zero as if alone, and call the other ranks in for the heavy parts.

So only rank zero lists data, holds locks and writes, and no verb is written twice.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
import torch.distributed as dist

from everlearn.errors import Diverged, EverlearnError, first_line
from everlearn.hardware import choose_device
from everlearn.ops.distributed.launch import Place, launched, place_from_torchrun
from everlearn.progress import log

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

RANK_ZERO = 0
LONGEST_WAIT = timedelta(days=7)  # the others idle while rank zero decodes or scores
LOST_CONNECTION = ("gloo", "nccl", "connection")


@dataclass
class _World:
    size: int = 1
    messages: Any = None
    """A process group for objects, on the CPU."""
    is_working: bool = False


_world = _World()


def world_size() -> int:
    """How many processes will share the heavy parts."""
    return _world.size


def active_ranks() -> int:
    """How many are sharing the work at this moment."""
    return _world.size if _world.is_working else 1


def rank() -> int:
    return dist.get_rank() if _world.is_working else RANK_ZERO


def is_rank_zero() -> bool:
    return rank() == RANK_ZERO


def has_nccl(device: torch.device) -> bool:
    """Whether tensors on `device` travel by NCCL. If not, as on Windows, they go by gloo."""
    return device.type == "cuda" and dist.is_nccl_available()


def broadcast(value: Value) -> Value:
    """Give every working rank the value that rank zero has."""
    return _broadcast(value) if active_ranks() > 1 else value


def on_rank_zero(verb: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Let a verb run under torchrun, or start the processes that its `devices` asks for."""

    @wraps(verb)
    def run(*args: Any, **kwargs: Any) -> Value:
        if world_size() > 1:
            return verb(*args, **kwargs)
        with launched(kwargs.get("devices")) as place:
            if place is None:
                return verb(*args, **kwargs)
            with _joined(place):
                return (
                    _take_jobs()
                    if place.rank
                    else _run_and_broadcast(lambda: verb(*args, **kwargs))
                )

    return run


@contextmanager
def on_all_ranks(job: Callable[..., object], *arguments: Any) -> Iterator[None]:
    """The others run `job` while rank zero runs the body. Both must make the same exchanges."""
    if world_size() > 1:
        _broadcast(("job", (job, arguments)))
        _world.is_working = True
    try:
        yield
    except Diverged:  # all raise this at once; after any other error, the rest are not listening
        _world.is_working = False
        raise
    _world.is_working = False


def gather_streams(items: Iterable[Value]) -> list[Iterable[Value]]:
    """Give rank zero every rank's items, received as they are read. The others send theirs."""

    def received(sender: int) -> Iterator[Value]:
        while True:
            box: list[Any] = [None]
            dist.recv_object_list(box, sender, _world.messages)
            if box[0] is None:
                return
            yield box[0]

    if is_rank_zero():
        return [items, *map(received, range(1, active_ranks()))]
    for item in items:
        dist.send_object_list([item], RANK_ZERO, _world.messages)
    dist.send_object_list([None], RANK_ZERO, _world.messages)
    return []


def serve() -> None:
    """Be one of the ranks that `devices` started. Rank zero reports the errors that it knows of."""
    place = place_from_torchrun()
    assert place is not None
    print(flush=True)  # tells rank zero that it has started
    try:
        with _joined(place):
            _take_jobs()
    except (KeyboardInterrupt, LostProcess, _RankZeroFailed):
        pass
    except (EverlearnError, OSError) as error:
        sys.exit(f"Error in process {place.rank}: {error}")


class LostProcess(EverlearnError):
    pass


class _RankZeroFailed(EverlearnError):
    pass


def _run_and_broadcast(verb: Callable[[], Value]) -> Value:
    try:
        result = verb()
    except (EverlearnError, OSError) as error:
        if not _world.is_working:
            _broadcast(("error", str(error)))
        raise
    _broadcast(("result", result))
    return result


def _take_jobs() -> Any:
    while True:
        kind, content = _broadcast(None)
        if kind == "result":
            return content
        if kind == "error":
            raise _RankZeroFailed(content)
        job, arguments = content
        _world.is_working = True
        with suppress(Diverged):
            job(*arguments)
        _world.is_working = False


def _broadcast(value: Any) -> Any:
    box = [value]
    dist.broadcast_object_list(box, RANK_ZERO, _world.messages)
    return box[0]


@contextmanager
def _joined(place: Place) -> Iterator[None]:
    device, level = choose_device(), log.level
    by_nccl = has_nccl(device)
    if device.type == "cuda":
        if place.local_rank >= (count := torch.cuda.device_count()):
            raise EverlearnError(f"This machine has {count} GPU(s). Start no more processes.")
        torch.cuda.set_device(place.local_rank)
    if place.rank:
        log.setLevel("ERROR")
    is_ours = not dist.is_initialized()
    try:
        if is_ours:
            backend = "cpu:gloo,cuda:nccl" if by_nccl else "gloo"
            dist.init_process_group(backend, place.meeting, world_size=place.size, rank=place.rank)
        _world.messages = dist.new_group(backend="gloo", timeout=LONGEST_WAIT)
        _world.size = place.size
        yield
    except RuntimeError as error:  # gloo has no class of its own for a closed connection
        if not any(word in first_line(error).lower() for word in LOST_CONNECTION):
            raise
        reason = first_line(error).split("] ", 1)[-1].partition(". ")[0]
        raise LostProcess(
            f"Contact with another process was lost ({reason}). Start all of "
            "them again; for training, with 'everlearn resume'."
        ) from error
    finally:
        is_ours = is_ours and not (by_nccl and _world.is_working)  # NCCL would wait for the others
        _world.size, _world.messages, _world.is_working = 1, None, False
        log.setLevel(level)
        # Under torchrun, a script may call another verb, and a group cannot be made twice.
        if is_ours and dist.is_initialized() and "TORCHELASTIC_RUN_ID" not in os.environ:
            dist.destroy_process_group()
