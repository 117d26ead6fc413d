import asyncio
import json

import pytest

from hookbench.engine.prompts.formats import worker_pool
from hookbench.engine.prompts.function import PreviewContext
from hookbench.engine.prompts.loader import load_function
from hookbench.engine.tools.base import Tool

LOOP_TEMPLATE = "{% for n in [1, 2] %}{{ n }}{% endfor %}"
TIMEOUT_SECONDS = 60


@pytest.fixture
def render_jinja2(files):
    async def render_jinja2(template, run_tool=None):
        config = json.dumps({"template_format": "jinja2"})
        tools = [Tool("test.tool", "", {}, "pure", run_tool)] if run_tool else []
        function = load_function(files, template, config).function
        return (await function.render({}, PreviewContext(tools))).messages[0].content

    return render_jinja2


@pytest.fixture
def single_slot(monkeypatch):
    monkeypatch.setattr(worker_pool, "_limiter", worker_pool._Limiter(1))
    monkeypatch.setattr(worker_pool, "_calling_limiter", worker_pool._Limiter(1))


@pytest.fixture
def started_workers(monkeypatch):
    workers = []

    class RecordedWorker(worker_pool.Worker):
        def __init__(self):
            super().__init__()
            workers.append(self)

    monkeypatch.setattr(worker_pool, "Worker", RecordedWorker)
    return workers


async def test_concurrent_renders_start_a_bounded_number_of_processes(
    render_jinja2, started_workers
):
    outputs = await asyncio.gather(*(render_jinja2(LOOP_TEMPLATE) for _ in range(30)))
    assert outputs == ["12"] * 30
    assert 0 < len(started_workers) <= worker_pool.MAX_WORKERS
    assert sum(worker.is_alive for worker in started_workers) <= 2


async def test_event_loops_share_the_limit(render_jinja2, single_slot, started_workers):
    def render_in_new_loop():
        return asyncio.run(render_jinja2(LOOP_TEMPLATE))

    outputs = await asyncio.gather(*(asyncio.to_thread(render_in_new_loop) for _ in range(4)))
    assert outputs == ["12"] * 4
    assert len(started_workers) <= 1


async def test_nested_render_does_not_wait_for_a_slot(render_jinja2, single_slot):
    async def get_constant(*_):
        return "inner"

    async def render_inner(*_):
        return await render_jinja2("{{ test_tool() }}", get_constant)

    async with asyncio.timeout(TIMEOUT_SECONDS):
        assert await render_jinja2("[{{ test_tool() }}]", render_inner) == "[inner]"


async def test_pending_call_blocks_only_other_calling_templates(render_jinja2, single_slot):
    call_started = asyncio.Event()
    release_call = asyncio.Event()

    async def wait_for_release(*_):
        call_started.set()
        await release_call.wait()
        return "done"

    async with asyncio.timeout(TIMEOUT_SECONDS), asyncio.TaskGroup() as tasks:
        first, cancelled, last = [
            tasks.create_task(render_jinja2("{{ test_tool() }}", wait_for_release))
            for _ in range(3)
        ]
        await call_started.wait()
        call_started.clear()
        assert await render_jinja2(LOOP_TEMPLATE) == "12"
        assert not call_started.is_set()
        cancelled.cancel()
        release_call.set()
    assert (first.result(), cancelled.cancelled(), last.result()) == ("done", True, "done")
