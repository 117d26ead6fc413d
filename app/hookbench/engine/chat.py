"""A stored conversation: an agent that is built from the user's settings, and journaled."""

import asyncio
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from hookbench.engine.agent.agent import Agent
from hookbench.engine.agent.result import TurnResult
from hookbench.engine.agent.titles import find_message_to_title, request_title
from hookbench.engine.errors import FileError, HookbenchError, JournalError, UsageError
from hookbench.engine.events import NoteAdded, Progress
from hookbench.engine.hooks.approvals import Approver
from hookbench.engine.hooks.breakpoints import Breakpoints
from hookbench.engine.hooks.desk import Authority
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.invocation import Invocation, TurnInput
from hookbench.engine.journal.store import Branch
from hookbench.engine.journal.writer import ConversationWriter, Listener
from hookbench.engine.models.base import CallingSetting, Model
from hookbench.engine.models.registry.profiles import Profile, resolve_profile
from hookbench.engine.settings import ChatSetup
from hookbench.engine.tool_catalog import ToolCatalog
from hookbench.engine.tools.base import Tool
from hookbench.engine.tools.environment import WorkspaceState
from hookbench.engine.tools.workspace.checkpoints.checkpointer import StoredCheckpointer
from hookbench.engine.tools.workspace.checkpoints.file_versions import StoredFileVersions
from hookbench.engine.undo import ChangeHistory
from hookbench.engine.utils.masking import MASK_PATTERN
from hookbench.engine.workbench import Workbench

_MASKED_SYSTEM_WARNING = "A key in the system prompt is masked. The model receives the mask."
_UNDO_NOTICE = (
    "[Notice from Hookbench] The user undid file changes that were made earlier in this "
    "conversation. Read a file again before you rely on its content."
)


@dataclass(frozen=True, slots=True)
class _AgentSpec:
    """The inputs of an agent. Its session lasts until one of them changes."""

    policy: Policy
    model: Model
    provider: str
    calling: CallingSetting
    workspace: str
    offered: list[Tool]
    template_tools: list[Tool]
    trusted_files: list[str]
    """The file tools must not write these, and read the list only when they are built."""

    @property
    def identity(self) -> object:
        """Tools are rebuilt for each turn, so they are compared by fingerprint."""
        tools = [[t.fingerprint for t in group] for group in (self.offered, self.template_tools)]
        return self.policy, self.model, self.calling, self.workspace, tools, self.trusted_files


class _PreparedTurn(NamedTuple):
    agent: Agent
    history: Branch
    undo_notice: str
    """For the system prompt, if an undo affects the branch and its notice is on another one."""


class Chat:
    def __init__(
        self,
        workbench: Workbench,
        conversation: str,
        approver: Approver | None = None,
        listener: Listener | None = None,
        breakpoints: Breakpoints | None = None,
    ) -> None:
        """Open the conversation with the id `conversation`, as `Chat.create` returns it."""
        self.id = conversation
        self._workbench = workbench
        self._writer = ConversationWriter(
            workbench.journal, conversation, workbench.home.locks, listener
        )
        home = workbench.home
        self._change_history = ChangeHistory(home, workbench.journal, conversation, listener)
        self._file_versions = StoredFileVersions(home.file_versions)
        self._checkpointer = StoredCheckpointer(
            home.checkpoints, self._writer.get_call_position, self._writer.record_event
        )
        self._authority = Authority(approver, workbench.journal, conversation, breakpoints)
        self._agent: Agent | None = None
        self._identity: object = None
        self._reported_warnings: list[str] = []
        self._reported_system_prompt = ""
        self._preparation_task: asyncio.Task[_PreparedTurn] | None = None
        self._title_task: asyncio.Task[None] | None = None
        self._is_stopped = False
        if workbench.journal.get_conversation(conversation).is_running:
            with suppress(UsageError), self._writer.acquire_lock():
                pass  # Acquiring the lock ends a turn whose process died.

    @staticmethod
    def create(workbench: Workbench, setup: ChatSetup, prompt: Path | None = None) -> str:
        """Create a conversation and return its id. With `prompt`, it holds that function's runs."""
        return workbench.journal.create_conversation(
            setup.model_dump(exclude_defaults=True), str(prompt or "")
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def setup(self) -> ChatSetup:
        return ChatSetup.model_validate(self._workbench.journal.get_conversation(self.id).setup)

    @setup.setter
    def setup(self, setup: ChatSetup) -> None:
        self._workbench.journal.save_setup(self.id, setup.model_dump(exclude_defaults=True))

    async def send(
        self, request: TurnInput, after: str | None = None, *, setup: ChatSetup | None = None
    ) -> TurnResult:
        """Run a turn at the chat's end, or as a new branch `after` a message ("" for the root).

        `setup` replaces the stored one only if the turn is accepted: a refusal changes nothing.
        """
        try:
            if self._workbench.journal.get_conversation(self.id).is_imported:
                raise UsageError("This is an imported trace, which can be read but not continued.")
            async with AsyncExitStack() as stack:
                stack.enter_context(self._writer.acquire_lock())
                self._file_versions.select_conversation(self.id)
                turn_setup = setup or self.setup
                preparation = self._prepare_turn(request, after, turn_setup, stack)
                if not (prepared := await self._await_preparation(preparation)):
                    return TurnResult("cancelled")
                agent, history, undo_notice = prepared
                if setup:
                    self.setup = setup
                system = await self._build_system_prompt(undo_notice)
                sampling = turn_setup.sampling.model_dump(exclude_none=True)
                return await agent.run(request, history, sampling, system)
        except HookbenchError as error:
            return TurnResult("error", problem=str(error))

    async def generate_title(self) -> None:
        """Ask the model for a title, at most once per chat. A new turn cancels the request."""
        await self._cancel_title_task()
        self._title_task = task = asyncio.create_task(self._request_title())
        try:
            await asyncio.wait([task])
        finally:
            await self._cancel_title_task()
        if not task.cancelled():
            task.result()

    def stop(self) -> None:
        """Cancel the running turn, if any."""
        if self._preparation_task and not self._is_stopped:
            self._is_stopped = True
            self._preparation_task.cancel()
        elif self._agent:
            self._agent.stop()

    async def aclose(self) -> None:
        """End the hook session. Sending again starts another."""
        await self._cancel_title_task()
        agent, self._agent = self._agent, None
        if agent:
            with suppress(JournalError):  # The turn has already reported it.
                await agent.aclose()

    async def _request_title(self) -> None:
        journal = self._workbench.journal
        if not (first_message := find_message_to_title(journal, self.id)):
            return
        title = ""
        with suppress(HookbenchError):  # The start of the message remains the title.
            profile = get_profile(self._workbench, self.setup)
            async with self._workbench.models.acquire_model(profile) as model:
                policy = self._workbench.policy.load_policy()
                title = await request_title(first_message, model, policy, self._writer.record_event)
        journal.set_generated_title(self.id, title)

    async def _cancel_title_task(self) -> None:
        if (task := self._title_task) and not task.done():
            if not task.cancelling():
                task.cancel()
            await asyncio.wait([task])

    def _resolve_last_message(self, after: str | None) -> str:
        journal = self._workbench.journal
        if after and not journal.read_messages(self.id, after, 1):
            raise UsageError(f"This conversation has no message with the id {after}.")
        return journal.get_conversation(self.id).head_message_id if after is None else after

    async def _await_preparation(
        self, preparation: Coroutine[None, None, _PreparedTurn]
    ) -> _PreparedTurn | None:
        self._preparation_task, self._is_stopped = asyncio.create_task(preparation), False
        try:
            prepared = await self._preparation_task
        except asyncio.CancelledError:
            if (caller := asyncio.current_task()) and caller.cancelling():
                raise
            return None
        finally:
            self._preparation_task = None
        return None if self._is_stopped else prepared  # Stop may follow the task's completion.

    async def _prepare_turn(
        self, request: TurnInput, after: str | None, setup: ChatSetup, resources: AsyncExitStack
    ) -> _PreparedTurn:
        with suppress(FileError):  # A tool that needs the checkpoint store reports its failure.
            await self._change_history.finish_interrupted_restore()
        last_message_id, undo_notice = self._resolve_last_message(after), ""
        with suppress(FileError):
            if await self._change_history.has_unreported_restore(last_message_id):
                undo_notice = _UNDO_NOTICE
        history = Branch(self._workbench.journal, self.id, last_message_id)
        agent = await self._prepare_agent(request, setup, resources)
        return _PreparedTurn(agent, history, undo_notice)

    async def _prepare_agent(
        self, request: TurnInput, setup: ChatSetup, resources: AsyncExitStack
    ) -> Agent:
        """Return the agent for the next turn. A new policy, tool or model starts a new session."""
        await self._cancel_title_task()
        workbench = self._workbench
        policy, profile = workbench.policy.load_policy(), get_profile(workbench, setup)
        tools = await self._build_tool_catalog(setup, policy)
        renders_templates = isinstance(request, Invocation) or any(
            t.source == "prompt" for t in tools.enabled_tools
        )
        spec = _AgentSpec(
            policy=policy,
            model=await resources.enter_async_context(workbench.models.acquire_model(profile)),
            provider=profile.kind,
            calling=profile.calling,
            workspace=setup.workspace,
            offered=tools.enabled_tools,
            template_tools=tools.template_tools if renders_templates else [],
            trusted_files=list(workbench.settings.read().python_tools),
        )
        if not (self._agent and self._agent.can_continue and spec.identity == self._identity):
            await self.aclose()
            self._agent = await self._create_agent(spec).__aenter__()
            self._identity = spec.identity
        return self._agent

    async def _build_system_prompt(self, undo_notice: str) -> str:
        system = self._mask_system_prompt()
        if system != self._reported_system_prompt and MASK_PATTERN.search(system):
            self._reported_system_prompt = system
            await self._writer.record_event(NoteAdded(_MASKED_SYSTEM_WARNING, warning=True))
        return "\n\n".join(filter(None, [system, undo_notice]))

    def _mask_system_prompt(self) -> str:
        """Return the system prompt. A key in it was stored unmasked if it was not yet in use."""
        journal, setup = self._workbench.journal, self.setup
        masked = journal.masker.high_confidence.mask_text(setup.system)
        if masked != setup.system:
            self.setup = setup
            journal.truncate_wal()
        return masked

    async def _build_tool_catalog(self, setup: ChatSetup, policy: Policy) -> ToolCatalog:
        """Build the tool catalog, and report each of its warnings once."""
        registry, prompt = (
            self._workbench.tool_registry,
            self._workbench.journal.get_conversation(self.id).prompt_path,
        )
        if registry.read_mcp_configs():
            await self._writer.record_event(Progress("Connecting to the MCP servers"))
        tools = await registry.build_catalog(setup, policy, Path(prompt).parent if prompt else None)
        for warning in tools.warnings:
            if warning not in self._reported_warnings:
                await self._writer.record_event(NoteAdded(warning, warning=True))
        self._reported_warnings = tools.warnings
        return tools

    def _create_agent(self, spec: _AgentSpec) -> Agent:
        return Agent(
            spec.model,
            spec.offered,
            calling=spec.calling,
            provider=spec.provider,
            policy=spec.policy,
            authority=self._authority,
            sink=self._writer.record_event,
            template_tools=spec.template_tools,
            workspace=spec.workspace,
            workspace_state=WorkspaceState(self._file_versions, self._checkpointer),
        )


def get_profile(workbench: Workbench, setup: ChatSetup) -> Profile:
    settings = workbench.settings.read()
    if not (name := setup.model or settings.model):
        raise UsageError("No model is selected. For a first try, use the model starter.")
    return resolve_profile(name, settings.profiles, setup.base_url, setup.calling)
