"""Finds out which workspace paths a sandboxed command changes, and who else writes them."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, Self

from hookbench.engine.tools.workspace.sandbox.supervisor_process import (
    SupervisorProcess,
    parse_records,
)
from hookbench.engine.tools.workspace.sandbox.write_report import FileStat, WriteReport


class WriteMonitor:
    """Monitors one command, which must start and end inside the `async with` block.

    `root` must be resolved, and bind-mounted at the same path in the sandbox. Where monitoring is
    unavailable, the command still runs, and the report has an `incomplete_reason`.
    """

    def __init__(self, root: Path, report_file: BinaryIO | None = None) -> None:
        self.report = WriteReport(incomplete_reason="the monitor has not finished")
        self._root = root
        self._supervisor = SupervisorProcess(report_file)

    @property
    def pass_fds(self) -> tuple[int, ...]:
        """The descriptors that the wrapped command must inherit."""
        return self._supervisor.pass_fds

    def wrap_arguments(self, arguments: Sequence[str], rules_path: Path | None = None) -> list[str]:
        """Return the arguments that execute `arguments` under the monitor, with the same pid."""
        return self._supervisor.wrap_arguments(arguments, rules_path)

    async def __aenter__(self) -> Self:
        self._supervisor.start_process(self._root)
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        records, incomplete_reason = await self._supervisor.stop_process()
        self.report = await asyncio.to_thread(_build_report, records, incomplete_reason)


def parse_report(content: bytes) -> WriteReport:
    """Return the report that a monitor wrote to its `report_file`."""
    return _build_report(*parse_records(content))


def _build_report(records: list[Any], incomplete_reason: str) -> WriteReport:
    initial_stats, final_stats, concurrent_paths, origins = {}, {}, set(), {}
    for path, initial_stat, final_stat, is_concurrent, path_origins in records:
        initial_stats[path] = initial_stat and FileStat(*initial_stat)
        final_stats[path] = final_stat and FileStat(*final_stat)
        if is_concurrent:
            concurrent_paths.add(path)
        if path_origins:
            origins[path] = path_origins
    return WriteReport(
        initial_stats, final_stats, frozenset(concurrent_paths), origins, incomplete_reason
    )
