import asyncio
import threading

import pytest

from hookbench.bootstrap import open_workbench
from hookbench.engine.errors import UsageError
from hookbench.ui.engine_client.bridge import EngineBridge
from hookbench.ui.engine_client.service import EngineService, engine_method


class ExampleService(EngineService):
    @engine_method
    def get_thread_name(self, prefix, *, suffix):
        return f"{prefix}{threading.current_thread().name}{suffix}"

    @engine_method
    async def get_conversation(self, conversation_id):
        return self._workbench.journal.get_conversation(conversation_id)

    @engine_method
    async def wait_for_cancellation(self, started, cancelled):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    def get_workbench_on_ui_thread(self):
        return self._workbench


@pytest.fixture
async def service(home, qapp, monkeypatch):
    monkeypatch.setattr("pytestqt.plugin._process_events", lambda: None)
    bridge = EngineBridge()
    await bridge.open_workbench(lambda: open_workbench(home))
    yield ExampleService(bridge)
    await bridge.aclose()


async def test_engine_method_runs_on_engine_thread(service):
    assert await service.get_thread_name("<", suffix=">") == "<engine>"


async def test_engine_method_raises_in_caller(service):
    with pytest.raises(UsageError, match="missing"):
        await service.get_conversation("missing")


async def test_cancelling_caller_cancels_engine_method(service):
    started = threading.Event()
    cancelled = threading.Event()
    task = asyncio.create_task(service.wait_for_cancellation(started, cancelled))
    assert await asyncio.to_thread(started.wait, 60)
    task.cancel()
    assert await asyncio.to_thread(cancelled.wait, 60)


async def test_workbench_is_unavailable_on_ui_thread(service):
    with pytest.raises(RuntimeError, match="only on the engine thread"):
        service.get_workbench_on_ui_thread()
