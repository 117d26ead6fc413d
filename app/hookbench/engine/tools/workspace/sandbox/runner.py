"""The `CommandRunner` that starts each command in a bubblewrap sandbox."""

import asyncio
import os
import tempfile
import weakref
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol, override

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.command_runner import Command, CommandResult, CommandRunner, run_process
from hookbench.engine.tools.workspace.path_access import resolve_real_path
from hookbench.engine.tools.workspace.sandbox.placeholders import Placeholders
from hookbench.engine.tools.workspace.sandbox.probe import (
    ISOLATION_ARGUMENTS,
    SandboxSupport,
    probe_sandbox,
)
from hookbench.engine.tools.workspace.sandbox.scanner import TreeScanner
from hookbench.engine.tools.workspace.sandbox.syscall_filter import build_syscall_filter
from hookbench.engine.utils.threads import run_in_daemon_thread, run_in_thread_to_completion
lazy from hookbench.engine.tools.workspace.sandbox import landlock, notes, overlay, recovery
lazy from hookbench.engine.tools.workspace.sandbox.git_config import GitReader
lazy from hookbench.engine.tools.workspace.sandbox.guard_rules import GuardRules
lazy from hookbench.engine.tools.workspace.sandbox.hidden_history import (
    HiddenHistory,
    withhold_lines,
)
lazy from hookbench.engine.tools.workspace.sandbox.layout import Layout
lazy from hookbench.engine.tools.workspace.sandbox.survey import Survey, survey_command
lazy from hookbench.engine.tools.workspace.sandbox.write_monitor import WriteMonitor

PREVIEW_DIRECTORY_NAME, AUDIT_DIRECTORY_NAME = "previews", "audits"


class Launcher(Protocol):
    """Starts bubblewrap under a write monitor or for an overlay."""

    @property
    def pass_fds(self) -> tuple[int, ...]: ...

    def wrap_arguments(self, arguments: Sequence[str], rules_path: Path) -> list[str]: ...


class Sandbox:
    """The prepared sandbox of one command."""

    def __init__(
        self, command: Command, survey: Survey, layout: Layout, rules: GuardRules, executable: str
    ) -> None:
        self.recovered_paths: list[Path] = []
        """What the audits of earlier, interrupted commands disabled."""
        self._rules = rules
        self._command = replace(command, variables=layout.variables)
        self._survey = survey
        self._layout = layout
        self._executable = executable
        self._mount_arguments = layout.table.build_arguments()

    def is_protected(self, path: Path) -> bool:
        """Return whether a command must not change the absolute `path`."""
        return (
            self._layout.table.get_access(path) != "writable"
            or path in self._layout.audit.symlink_targets
            or any(map(path.is_relative_to, self._layout.protected_paths))
        )

    async def run_command(self, launcher: Launcher) -> CommandResult:
        command, has_network = self._command, self._command.restrictions.has_network
        scope_arguments = landlock.build_launcher_arguments() if has_network else []
        program = build_syscall_filter(allow_unix_sockets=not has_network or bool(scope_arguments))
        mounts = b"".join(os.fsencode(argument) + b"\0" for argument in self._mount_arguments)
        with _open_anonymous_file(program) as filter_fd, _open_anonymous_file(mounts) as mounts_fd:
            arguments = [
                *(*scope_arguments, self._executable, *ISOLATION_ARGUMENTS),
                *(["--share-net"] if has_network else []),
                *("--seccomp", str(filter_fd), "--args", str(mounts_fd)),
                *("--chdir", str(self._survey.root), "--", "/bin/sh", "-c", command.command_line),
            ]
            result = await run_process(
                command,
                launcher.wrap_arguments(arguments, self._rules.path),
                (filter_fd, mounts_fd, *launcher.pass_fds),
            )
        return await asyncio.to_thread(self._filter_result, result)

    def _filter_result(self, original: CommandResult) -> CommandResult:
        output = withhold_lines(original.output, self._survey.histories)
        result = self._rules.apply_events(replace(original, output=output), self._survey.root)
        if result.sandbox_notes:  # They state the cause, so the heuristic notes would mislead.
            return result
        return result.add_notes(notes.describe_effects(self._command, result, self._survey))

    async def revert_protected_changes(self) -> list[str]:
        """Run the audit, even if cancelled, and return its notes for the model."""
        paths = await run_in_thread_to_completion(self._layout.audit.revert_changes)
        return notes.describe_disabled_paths([*self.recovered_paths, *paths], self._survey.root)


class SandboxCommandRunner(CommandRunner):
    """Enforces `Command.restrictions`. Share one instance, because it caches its scans."""

    def __init__(self) -> None:
        self._support: SandboxSupport | None = None
        self._scanner = TreeScanner()
        self._placeholders = Placeholders()
        self._git_readers: dict[Path | None, GitReader] = {}
        self._history_cache: dict[Path, HiddenHistory] = {}
        self._recovered_directories: set[Path] = set()

    def get_support(self, workspace: Path | None) -> SandboxSupport:
        """The first call blocks while it probes for a sandbox."""
        self._support = self._support or probe_sandbox(workspace)
        return self._support

    async def survey_command(self, command: Command) -> Survey:
        workspace = _get_workspace(command)
        if workspace not in self._git_readers:
            self._git_readers[workspace] = GitReader(workspace)
        git = self._git_readers[workspace]
        return await run_in_daemon_thread(
            partial(survey_command, command, self._scanner, git, self._history_cache)
        )

    @override
    async def run_command(self, command: Command) -> CommandResult:
        async with self.prepare_sandbox(command) as sandbox:
            try:
                async with WriteMonitor(resolve_real_path(command.working_directory)) as monitor:
                    result = await sandbox.run_command(monitor)
            finally:
                audit_notes = await sandbox.revert_protected_changes()
        return result.add_notes(audit_notes)

    @asynccontextmanager
    async def prepare_sandbox(
        self, command: Command, workspace_overlay: Sequence[str] = ()
    ) -> AsyncIterator[Sandbox]:
        """Raise `ToolError` if no sandbox can start for `command`."""
        support = await asyncio.to_thread(self.get_support, _get_workspace(command))
        if support.problem:
            raise ToolError(f"No sandbox can start: {support.problem}")
        data_directory = command.restrictions.data_directory
        recovered_paths = await asyncio.to_thread(self._recover_from_crash, data_directory)
        survey = await self.survey_command(command)
        stack = ExitStack()
        private_directory = self._private_directory

        def build_sandbox() -> Sandbox:
            private_directory.mkdir(mode=0o700, exist_ok=True)  # A /tmp cleaner may delete it.
            layout = Layout(survey, command.variables, private_directory, stack)
            layout.mount_trees(workspace_overlay, has_overlays=support.has_overlays)
            layout.restrict_trees(self._placeholders)
            rules = layout.create_guard_rules(is_trial=bool(workspace_overlay))
            sandbox = Sandbox(command, survey, layout, rules, support.executable)
            sandbox.recovered_paths = recovered_paths
            if layout.audit.writable_roots and not workspace_overlay:
                directory = (data_directory or private_directory) / AUDIT_DIRECTORY_NAME
                stack.enter_context(
                    recovery.schedule_audit(layout.audit, survey.excluded_paths, directory)
                )
            return sandbox

        try:
            yield await run_in_thread_to_completion(build_sandbox)
        finally:
            await run_in_thread_to_completion(stack.close)

    def _recover_from_crash(self, data_directory: Path | None) -> list[Path]:
        """Finish the work of processes that died. Return the paths that their audits disabled."""
        if not data_directory:
            return []
        # It must exist before the survey, or else no mount would hide it.
        data_directory.mkdir(0o700, parents=True, exist_ok=True)
        if data_directory not in self._recovered_directories:
            self._recovered_directories.add(data_directory)
            overlay.remove_stale_overlays(data_directory / PREVIEW_DIRECTORY_NAME)
        return recovery.run_pending_audits(data_directory / AUDIT_DIRECTORY_NAME)

    @cached_property
    def _private_directory(self) -> Path:
        """Holds the files that are mounted into sandboxes. No command can see it."""
        owner = tempfile.TemporaryDirectory(prefix="hookbench-sandbox-", ignore_cleanup_errors=True)
        weakref.finalize(self, owner.cleanup)
        return Path(owner.name)


def _get_workspace(command: Command) -> Path | None:
    is_writable = command.restrictions.is_directory_writable
    return resolve_real_path(command.working_directory) if is_writable else None


@contextmanager
def _open_anonymous_file(data: bytes) -> Iterator[int]:
    with tempfile.TemporaryFile() as stream:
        stream.write(data)
        stream.seek(0)
        yield stream.fileno()
