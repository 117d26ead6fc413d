"""The engine operations of the Policy view: the policy file, grants and replay."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hookbench.engine.errors import PolicyError
from hookbench.engine.events import Sink
from hookbench.engine.hooks.policy import Policy, list_presets
from hookbench.engine.hooks.policy.coverage import describe_relaxations
from hookbench.engine.settings import ChatSetup
from hookbench.engine.traces.replay.report import ReplayReport
from hookbench.engine.utils.files import read_text
from hookbench.engine.utils.json_values import Json
from hookbench.ui.engine_client.service import EngineService, engine_method
lazy from hookbench.engine.journal.grants import drop_duplicate_grants
lazy from hookbench.engine.journal.store import Conversation
lazy from hookbench.engine.traces.progress import (
    ProgressCallback,
    run_with_progress,
    scale_progress,
)
lazy from hookbench.engine.traces.replay.run import replay_conversation


@dataclass(frozen=True, slots=True)
class Preset:
    name: str
    description: str
    text: str


@dataclass(frozen=True, slots=True)
class ToolSignature:
    name: str
    effect: str
    argument_names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class GrantSummary:
    id: str
    description: str
    conversation_title: str | None
    """`None` if the grant applies to all conversations."""


@dataclass(frozen=True, slots=True)
class PolicyReplay:
    """The result of replaying the latest conversations under a policy."""

    reports: list[tuple[str, ReplayReport]]
    """Each conversation's display name, and its report."""
    total_count: int
    """The number of stored conversations, including those that were not replayed."""


class PolicyService(EngineService):
    def read_presets(self) -> list[Preset]:
        """Read the bundled presets on the calling thread, so that a menu can open at once."""
        presets = []
        for name, path in list_presets().items():
            text = read_text(path).text
            description = json.loads(text)["extensions"]["hookbench"]["description"]
            presets.append(Preset(name, description, text))
        return presets

    @engine_method
    def load_policy(self) -> Policy:
        """Return the active policy. Raise `PolicyError` if its file is invalid."""
        return self._workbench.policy.load_policy()

    @engine_method
    def read_policy_text(self) -> str:
        """Return the text of the active policy. Raise `FileError` if it cannot be read."""
        return read_text(self._workbench.policy.source_path).text

    @engine_method
    def save_policy_text(self, text: str) -> None:
        """Validate `text` and make it the active policy."""
        self._workbench.policy.save_text(text)

    @engine_method
    def describe_relaxations(self, text: str) -> list[str]:
        """Validate `text`, and compare it with the active policy, or else the default preset."""
        new_policy = self._workbench.policy.parse_text(text)
        try:
            old_policy = self._workbench.policy.load_policy()
        except PolicyError:
            old_policy = Policy.load()
        return describe_relaxations(old_policy, new_policy)

    @engine_method
    async def list_tools(self) -> list[ToolSignature]:
        """Return every tool that a chat can enable, without starting an MCP server."""
        setup = ChatSetup(workspace=str(self._workbench.home.root))  # Any one adds the file tools.
        registry = self._workbench.tool_registry
        catalog = await registry.build_catalog(setup, Policy.load(), start_servers=False)
        tools = await asyncio.to_thread(lambda: catalog.tools)
        return [ToolSignature(tool.name, tool.effect, tuple(tool.parameters)) for tool in tools]

    @engine_method
    def list_grants(self) -> list[GrantSummary]:
        journal = self._workbench.journal
        titles = {chat.id: chat.title for chat in journal.list_conversations(None)}
        return [
            GrantSummary(
                grant.id,
                grant.format_description(),
                None if grant.always else titles[grant.conversation],
            )
            for grant in drop_duplicate_grants(journal.list_grants())
        ]

    @engine_method
    def revoke_grant(self, grant_id: str) -> None:
        self._workbench.journal.revoke_grant(grant_id)

    @engine_method
    async def replay_conversations(self, document: Json, limit: int, sink: Sink) -> PolicyReplay:
        """Replay the latest `limit` conversations under `document`. Progress goes to `sink`."""
        conversations = self._workbench.journal.list_conversations(None)
        replay = partial(_replay_all, self._workbench.home.journal, conversations[:limit], document)
        return PolicyReplay(await run_with_progress("Replaying", replay, sink), len(conversations))


def _replay_all(
    journal_path: Path,
    conversations: Sequence[Conversation],
    document: Json,
    on_progress: ProgressCallback,
) -> list[tuple[str, ReplayReport]]:
    reports = []
    count = len(conversations)
    for index, conversation in enumerate(conversations):
        on_step_progress = scale_progress(on_progress, index / count, (index + 1) / count)
        report = replay_conversation(journal_path, conversation.id, document, on_step_progress)
        name = conversation.title or Path(conversation.prompt_path).name or "Untitled"
        reports.append((name, report))
    return reports
