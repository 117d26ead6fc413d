import asyncio
import threading

import pytest

from hookbench.engine.events import Progress
from hookbench.engine.traces.progress import run_with_progress


async def test_run_with_progress_reports_and_awaits_cleanup_on_cancel():
    events, cleaned_up = asyncio.Queue(), threading.Event()

    def run_job(on_progress):
        try:
            while not cleaned_up.wait(0.001):
                on_progress(0.5)
        finally:
            cleaned_up.set()

    task = asyncio.create_task(run_with_progress("Working", run_job, events.put))
    while await events.get() != Progress("Working", 0.5):
        pass
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert cleaned_up.is_set()
