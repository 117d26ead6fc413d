import asyncio

from hookbench.ui.engine_client.latest_task import LatestTask


async def test_start_cancels_previous_task(user):
    latest_task = LatestTask(user.window.app_context.bridge)
    latest_task.start(asyncio.Event().wait())
    first = latest_task.task
    latest_task.start(asyncio.sleep(0))
    await asyncio.wait([first, latest_task.task])
    assert first.cancelled()
    assert not latest_task.task.cancelled()
