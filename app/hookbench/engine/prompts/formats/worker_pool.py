"""The pool of template worker processes, which all threads and event loops share."""

import asyncio
import atexit
import json
import os
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from itertools import islice

from hookbench.engine.utils.json_values import Json

MAX_WORKERS = 4
"""The limit on concurrent renders of templates that call no function."""
MAX_CALLING_WORKERS = 8
"""The separate limit for templates that do. A call can wait minutes for a model or an approval."""
_MAX_IDLE_WORKERS = 2
_INHERITED_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "LD_LIBRARY_PATH", "SYSTEMROOT", "TZ")


class WorkerExitedError(Exception):
    """The worker process exited without a response."""


class Worker:
    """A process that runs `formats.worker`."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            (sys.executable, "-P", "-m", f"{__package__}.worker"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
            start_new_session=True,
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send_request(self, request: Json) -> Json:
        """Send `request`, and block until the response arrives."""
        assert self._process.stdin and self._process.stdout
        line = json.dumps(request).encode() + b"\n"
        try:
            self._process.stdin.write(line)
            self._process.stdin.flush()
            return json.loads(self._process.stdout.readline())
        except (OSError, ValueError) as error:
            raise WorkerExitedError from error

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()


class _Limiter:
    """A FIFO semaphore that, unlike `asyncio.Semaphore`, works across event loops."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        self._queue: dict[Future[None], None] = {}
        """An ordered set. The first `capacity` futures hold a slot, and the rest wait."""

    @property
    def used_slot_count(self) -> int:
        return min(len(self._queue), self._capacity)

    @asynccontextmanager
    async def acquire_slot(self) -> AsyncIterator[None]:
        granted = Future[None]()
        granted.set_running_or_notify_cancel()  # So cancelling a waiter cannot race with a grant.
        with self._lock:
            self._queue[granted] = None
            self._grant_slots()
        try:
            if not granted.done():
                await asyncio.wrap_future(granted)
            yield
        finally:
            with self._lock:
                del self._queue[granted]
                self._grant_slots()

    def _grant_slots(self) -> None:
        for granted in islice(self._queue, self._capacity):
            if not granted.done():
                granted.set_result(None)


_limiter = _Limiter(MAX_WORKERS)
_calling_limiter = _Limiter(MAX_CALLING_WORKERS)
_is_inside_render = ContextVar("is_inside_render", default=False)
_idle_workers: list[Worker] = []
"""Reused, since starting a process takes far longer than a render. They cache only templates."""


@asynccontextmanager
async def acquire_worker(*, makes_calls: bool) -> AsyncIterator[Worker]:
    """Wait for a free slot and yield a worker, which is killed if the block raises.

    A render inside a template's call shares its caller's slot: waiting for another could
    deadlock. The limit on nested calls bounds the number of those.
    """
    limiter = _calling_limiter if makes_calls else _limiter
    try:
        async with nullcontext() if _is_inside_render.get() else limiter.acquire_slot():
            with _is_inside_render.set(True), _use_idle_or_new_worker() as worker:
                yield worker
    finally:
        # Renders that have just been granted a slot are about to take an idle worker.
        _close_idle_workers(keep_count=max(_MAX_IDLE_WORKERS, limiter.used_slot_count))


@contextmanager
def _use_idle_or_new_worker() -> Iterator[Worker]:
    try:
        worker = _idle_workers.pop()
    except IndexError:
        worker = Worker()
    if not worker.is_alive:
        worker.close()
        worker = Worker()
    try:
        yield worker
    except BaseException:
        worker.close()
        raise
    _idle_workers.append(worker)


@atexit.register
def _close_idle_workers(keep_count: int = 0) -> None:
    with suppress(IndexError):  # Another thread took the last one.
        while len(_idle_workers) > keep_count:
            _idle_workers.pop(0).close()
