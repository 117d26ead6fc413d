"""The `ReadFilter` of one call: would the policy allow `files.read` on a file?"""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

from agent_hooks import AgentContext, AgentContextBuilder, InterceptionEmitter

from hookbench.engine.hooks.context import NAMESPACE, Context, build_tool_metadata
from hookbench.engine.hooks.emission import Emission
from hookbench.engine.hooks.policy import Policy
from hookbench.engine.hooks.policy.budgets import UsageMeter
from hookbench.engine.hooks.policy.paths import (
    PathNames,
    get_directory_prefix,
    get_relative_name,
    resolve_path_names,
)
from hookbench.engine.hooks.policy.read_rules import ReadRules
from hookbench.engine.tools.base import Tool
from hookbench.engine.utils.json_values import JsonObject

MAX_INTERCEPTED_FILES = 2000
"""How many files of a tree are passed to Python interceptors, which costs an emission each."""
_READ_TOOL_METADATA = frozendict(
    effect="read",
    source="builtin",
    formats={"path": "path"},
    defaults={"first_line": 1, "last_line": None},
)
_ORDINARY_FILE_NAME = "unnamed"


class PolicyReadFilter:
    """Nothing is compiled until the first query. Create it on the event loop's thread."""

    def __init__(
        self, policy: Policy, tool: Tool, workspace: str, labels: Sequence[str], is_approved: bool
    ) -> None:
        """`is_approved` satisfies the asks that do not depend on the file."""
        self._policy = policy
        self._tool = tool
        self._workspace = workspace
        self._labels = labels
        self._is_approved = is_approved
        self._loop = asyncio.get_running_loop()

    @cached_property
    def cache_key(self) -> Hashable:
        call = self._tool.name, self._workspace, tuple(self._labels), self._is_approved
        return self._policy, call, self._rules.resolved_directories

    def is_readable(self, path: Path) -> bool:
        return self._rules.allows_file(self._resolve_names(os.fspath(path)))

    def is_content_readable(self, path: Path, text: str) -> bool:
        names = self._resolve_names(os.fspath(path))
        return self._rules.allows_file(names, text) and self._passes_interceptors(names, text)

    def is_directory_withheld(self, path: Path) -> bool:
        return self._rules.withholds_directory(self._resolve_names(os.fspath(path)))

    def find_intercepted_files(self, root: Path) -> list[Path]:
        if "pre_tool_call" not in self._emitters:
            return []
        return [
            Path(file)
            for file in islice(_iter_files_breadth_first(root), MAX_INTERCEPTED_FILES)
            if not self._passes_interceptors(self._resolve_names(file))
        ]

    @property
    def warning(self) -> str:
        warnings = []
        if self._policy.get_code_bindings():
            warnings.append(
                "Python interceptors check a command's reads by path only, and only for the "
                f"{MAX_INTERCEPTED_FILES:,} files nearest to the workspace root."
            )
        if self._rules.has_content_rules:
            warnings.append("Rules on the content of files do not limit what a command can read.")
        return " ".join(warnings)

    def _resolve_names(self, path: str) -> PathNames:
        """Like `resolve_path_names`, with one system call for a file in a known directory."""
        directory, _, name = path.rpartition(os.sep)
        if not directory or name == ".." or os.path.islink(path):  # noqa: PTH114
            return resolve_path_names(path, "")
        normalized, resolved = self._resolve_prefixes(directory)
        return PathNames(normalized + name, resolved + name)

    @cached_property
    def _resolve_prefixes(self) -> Callable[[str], list[str]]:
        return lru_cache(1024)(
            lambda directory: list(map(get_directory_prefix, resolve_path_names(directory, "")))
        )

    @cached_property
    def _rules(self) -> ReadRules:
        read_context = self._build_context(_ORDINARY_FILE_NAME, "")
        metadata = read_context["extensions"][NAMESPACE] | build_tool_metadata(self._tool)
        call_context = read_context | {
            "tool_call": {"name": self._tool.name, "args": {}},
            "extensions": {NAMESPACE: metadata},
        }
        return ReadRules(self._policy, read_context, call_context, self._is_approved)

    @cached_property
    def _emitters(self) -> dict[str, InterceptionEmitter]:
        """By tool point, if it has any, an emitter that runs the interceptors that are code."""
        if not (bindings := self._policy.get_code_bindings()):
            return {}
        emitter = self._policy.create_dry_run_emitter(bindings)
        return {point: emitter for binding in bindings for point in binding["at"]}

    def _passes_interceptors(self, names: PathNames, text: str | None = None) -> bool:
        prefix = get_directory_prefix(self._workspace)
        return not self._emitters or all(
            self._collect_objections(get_relative_name(name, prefix), text) <= self._approved_asks
            for name in set(names)
        )

    @cached_property
    def _approved_asks(self) -> set[str]:
        """The asks that an ordinary file would get too, if the current call was approved."""
        objections = self._collect_objections(_ORDINARY_FILE_NAME, "") if self._is_approved else ()
        return {objection for objection in objections if objection.startswith("ask:")}

    def _collect_objections(self, path: str, text: str | None) -> set[str]:
        contexts = [self._build_context(path, None)]
        if text is not None:
            contexts.append(self._build_context(path, text))
        return asyncio.run_coroutine_threadsafe(self._emit_contexts(contexts), self._loop).result()

    async def _emit_contexts(self, contexts: Sequence[AgentContext]) -> set[str]:
        objections = set()
        for context in contexts:
            if not (emitter := self._emitters.get(context["interception_point"])):
                continue
            emission, target = Emission(), context["target"]
            verdict = (await emission.emit(emitter, context)).verdict
            if not (verdict.decision.permits or verdict.is_liftable):
                objections.add("deny")
            is_before_call = context["interception_point"] == "pre_tool_call"
            if context["target"] != target and not (
                is_before_call and context["target"].get("path") == target["path"]
            ):
                objections.add("transform")
            objections |= {f"ask:{deny.reason}" for deny in emission.denies}
        return objections

    def _build_context(self, path: str, text: str | None) -> AgentContext:
        """Return the context of reading `path`: after the call if `text` is given."""
        builder = AgentContextBuilder(
            agent_id="hookbench", framework="hookbench", session_id="read-filter"
        )
        call: JsonObject = {"call_id": "read-filter", "name": "files.read", "args": {"path": path}}
        if text is None:
            context = builder.pre_tool_call(**call)
        else:
            context = builder.post_tool_call(**call, value=text, is_error=False)
        metadata = {
            "source_labels": list(self._labels),
            "model_calls": 0,
            "repeats": 0,
            "workspace": self._workspace,
            "tool": dict(_READ_TOOL_METADATA),
        }
        budgets = UsageMeter().get_budget_usage()
        return Context(context, budgets=budgets, extensions={NAMESPACE: metadata})


def _iter_files_breadth_first(root: Path) -> Iterator[str]:
    directories = deque([os.fspath(root)])
    while directories:
        with suppress(OSError), os.scandir(directories.popleft()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield entry.path
                elif entry.name != ".git":
                    directories.append(entry.path)
