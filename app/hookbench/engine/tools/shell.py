"""The `shell.run` tool."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, override

from pydantic import Field

from hookbench.engine.errors import ToolError
from hookbench.engine.home import Home
from hookbench.engine.tools.base import Tool, ToolResult, Toolset
from hookbench.engine.tools.command_runner import (
    Command,
    CommandResult,
    CommandRunner,
    LocalCommandRunner,
    Restrictions,
)
from hookbench.engine.tools.command_variables import build_command_variables
from hookbench.engine.tools.environment import CallEnvironment, ToolPreview
from hookbench.engine.tools.functions import wrap_function
from hookbench.engine.tools.workspace.sandbox.runner import (
    PREVIEW_DIRECTORY_NAME,
    SandboxCommandRunner,
)
from hookbench.engine.utils.json_values import JsonObject
lazy from hookbench.engine.tools.workspace.sandbox import execution, notes

MAX_OUTPUT_BYTES = 1 << 20
SHELL_TOOL_NAME = "shell.run"
NETWORK_OPTION, UNSANDBOXED_OPTION = "network", "unsandboxed"
_DEFAULT_TIMEOUT_SECONDS = 60


@dataclass(frozen=True, slots=True)
class ShellToolset(Toolset):
    root: Path | None = None
    """The workspace directory. Without one, commands run in the user's home directory."""
    runner: CommandRunner = field(default_factory=SandboxCommandRunner)
    hidden_paths: Sequence[str | Path] = ()
    """Absolute or below `root`. The data directory is always hidden."""
    read_only_paths: Sequence[str | Path] = ()
    """In addition to the files of the policy, which also supplies the sandbox settings."""
    key_variables: Collection[str] = ()
    """Environment variables to withhold, in addition to those that look like credentials."""
    home: Home = field(default_factory=Home.default)
    """The data directory, in which previews are staged."""

    @property
    def _working_directory(self) -> Path:
        return self.root or Path.home()

    @property
    def _workspace(self) -> Path | None:
        return self.root and self.root.resolve()

    @override
    def get_tools(self) -> list[Tool]:
        """The first call with a sandbox runner blocks for its probe."""
        return [self.build_tool(is_sandboxed=not self._describe_missing_sandbox())]

    def build_tool(self, *, is_sandboxed: bool) -> Tool:
        """A grant for sandboxed commands must not cover others, so their revisions differ."""
        tool = wrap_function(self._run_command, SHELL_TOOL_NAME, "command", pass_environment=True)
        is_unsandboxed = isinstance(self.runner, SandboxCommandRunner) and not is_sandboxed
        revision = f"{self._working_directory}{' unsandboxed' if is_unsandboxed else ''}"
        return replace(tool, revision=revision, root=self._workspace, preview=self._preview_command)

    # The signature and the docstring are the tool's definition: a change expires its grants.
    async def _run_command(
        self,
        environment: CallEnvironment,
        command: Annotated[str, Field(min_length=1, json_schema_extra={"format": "command"})],
        seconds: Annotated[
            float, Field(gt=0, le=600, description="time limit")
        ] = _DEFAULT_TIMEOUT_SECONDS,
    ) -> ToolResult:
        """Run a shell command, and give its output."""
        request = self._build_command(command, seconds, environment)
        runner = await self._select_runner(environment)
        if isinstance(runner, SandboxCommandRunner):
            result = await execution.run_sandboxed(runner, request, environment)
        elif self._workspace:
            checkpoints = environment.state.checkpoints
            async with checkpoints.record_command(environment.call_id, self._workspace):
                result = await runner.run_command(request)
        else:
            result = await runner.run_command(request)
        return _format_result(request, result)

    async def _select_runner(self, environment: CallEnvironment) -> CommandRunner:
        authorization = environment.authorization
        if not isinstance(self.runner, SandboxCommandRunner) or authorization.trial:
            return self.runner
        if UNSANDBOXED_OPTION in authorization.options or not environment.sandbox.enabled:
            return LocalCommandRunner()
        if not (problem := await asyncio.to_thread(self._describe_missing_sandbox)):
            return self.runner
        if authorization.precondition is None:
            raise ToolError(
                f"The command did not run, because {problem} A rule allows only sandboxed "
                "commands, unless the policy sets extensions.hookbench.sandbox.enabled to false."
            )
        return LocalCommandRunner()

    def _describe_missing_sandbox(self, is_enabled: bool = True) -> str:
        """Return why commands run without Hookbench's sandbox, or "" if they run in it."""
        if not isinstance(self.runner, SandboxCommandRunner):
            return f"commands are run by {type(self.runner).__name__}."
        if not is_enabled:
            return "the policy disables the sandbox."
        problem = self.runner.get_support(self._workspace).problem
        return problem and f"no sandbox can start: {problem}"

    def _build_command(
        self, command_line: str, seconds: float, environment: CallEnvironment
    ) -> Command:
        settings = environment.sandbox
        policy_paths = [path.absolute() for path in environment.get_protected_paths()]
        restrictions = Restrictions(
            is_directory_writable=self.root is not None,
            has_network=settings.network or NETWORK_OPTION in environment.authorization.options,
            hidden_paths=self._make_absolute([self.home.root.absolute(), *self.hidden_paths]),
            read_only_paths=self._make_absolute([*policy_paths, *self.read_only_paths]),
            readable_paths=self._make_absolute(settings.readable_paths),
            read_filter=environment.read_filter,
            data_directory=self.home.root.absolute(),
        )
        variables = build_command_variables(self.key_variables, environment.result_masker)
        directory = self._working_directory
        return Command(command_line, directory, seconds, MAX_OUTPUT_BYTES, variables, restrictions)

    def _make_absolute(self, paths: Iterable[str | Path]) -> tuple[Path, ...]:
        return tuple(self._working_directory.absolute() / Path(path).expanduser() for path in paths)

    async def _preview_command(self, args: JsonObject, environment: CallEnvironment) -> ToolPreview:
        settings = environment.sandbox
        problem = await asyncio.to_thread(self._describe_missing_sandbox, settings.enabled)
        gaps = await environment.state.checkpoints.describe_command_gaps(
            self._workspace, is_monitored=not problem
        )
        details = {"Directory": str(self._working_directory)}
        if problem or not isinstance(self.runner, SandboxCommandRunner):
            details["Sandbox"] = f"None: {problem}"
            return ToolPreview(details=details, warnings=[notes.UNSANDBOXED_WARNING, *gaps])

        seconds = args.get("seconds", _DEFAULT_TIMEOUT_SECONDS)
        command = self._build_command(args["command"], seconds, environment)
        options = {} if settings.network else {NETWORK_OPTION: "Allow network access"}
        options[UNSANDBOXED_OPTION] = "Run outside the sandbox"
        try:
            survey = await self.runner.survey_command(command)
        except ToolError as error:  # The user can still approve a run outside the sandbox.
            details["Sandbox"] = "On, but it cannot run this command."
            return ToolPreview(details=details, warnings=[str(error), *gaps], options=options)
        details["Sandbox"] = notes.describe_sandbox(survey)
        can_run_trial = self.root and self.runner.get_support(self._workspace).has_overlays
        run_trial = partial(
            execution.run_trial,
            self.runner,
            command,
            self.home.root / PREVIEW_DIRECTORY_NAME,
            _format_result,
        )
        return ToolPreview(
            details=details,
            warnings=[*notes.describe_risks(survey), *gaps],
            options=options,
            run_trial=run_trial if can_run_trial else None,
        )


def _format_result(command: Command, result: CommandResult) -> ToolResult:
    markers = [f"[Sandbox: {note}]" for note in result.sandbox_notes]
    is_error = result.is_truncated or result.exit_code != 0
    if result.is_truncated:
        markers.append(f"[Killed: the output exceeded {MAX_OUTPUT_BYTES >> 20} MiB.]")
    elif result.exit_code is None:
        markers.append(f"[Killed: timed out after {command.timeout_seconds:g} seconds.]")
    elif result.exit_code:
        markers.append(f"[Exit status {result.exit_code}.]")
    text = "\n".join(filter(None, [result.output, *markers])) or "[No output.]"
    return ToolResult(text, is_error=is_error, metadata={"exit_code": result.exit_code})
