"""The approval that reading a secret file or writing a hidden file needs under any rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from posixpath import splitext

from agent_hooks import AgentContext, Decision, Verdict

from hookbench.engine.hooks.context import get_host_metadata, get_tool_name
from hookbench.engine.hooks.policy.conditions import Condition, PathMatcher, get_call_arguments
from hookbench.engine.hooks.policy.paths import (
    PathNames,
    get_directory_prefix,
    get_relative_name,
    resolve_path_names,
)
from hookbench.engine.hooks.policy.rules import Rule, RulesConfig
from hookbench.engine.utils.secret_files import is_secret_file

SECRET_FILE_REASON = "secret-file"
HIDDEN_FILE_REASON = "hidden-file"
SENSITIVE_FILE_MESSAGES = frozendict(
    {
        SECRET_FILE_REASON: "This file usually contains secrets.",
        HIDDEN_FILE_REASON: "Hidden files can make programs run code.",
    }
)
_TOOLS_WITHOUT_SECRETS = ("files.list", "files.search")
"""The first returns only names, and the second skips secret files."""


@dataclass(frozen=True, slots=True)
class SensitivePath:
    """A path argument that only a rule or a grant that names it can allow."""

    reason: str
    argument_name: str
    names: PathNames
    lookalikes: Sequence[str]
    """The resolved path, with each sensitive component in turn replaced by an ordinary name."""

    def is_named_by(self, matchers: Sequence[PathMatcher]) -> bool:
        """Return whether all `matchers` match the path, and because of its sensitive components.

        So `*.env` names `.env`, but `*` does not, and `under: docs` does not name `docs/.envrc`.
        """
        lookalikes = (PathNames(name, name) for name in self.lookalikes)
        return (
            bool(matchers)
            and all(matches(self.names) for matches in matchers)
            and not any(all(matches(names) for matches in matchers) for names in lookalikes)
        )

    def is_named_in(self, conditions: Sequence[Condition], workspace: str) -> bool:
        return self.is_named_by(
            [condition.compile_path(workspace, is_allow_rule=True) for condition in conditions]
        )


def classify_secret_file(names: PathNames, argument_name: str = "path") -> SensitivePath | None:
    normalized, resolved = names
    if not is_secret_file(resolved):
        is_secret_link = normalized != resolved and is_secret_file(normalized)
        if not is_secret_link:
            return None
        return SensitivePath(SECRET_FILE_REASON, argument_name, names, [_rename_file(resolved)])
    renamed = _rename_file(resolved)
    lookalike = resolved.replace("/.", "/") if is_secret_file(renamed) else renamed
    return SensitivePath(SECRET_FILE_REASON, argument_name, names, [lookalike])


def _rename_file(path: str) -> str:
    directory, _, name = path.rpartition("/")
    renamed = f"{directory}/unnamed"
    with_suffix = renamed + splitext(name)[1]
    return renamed if is_secret_file(with_suffix) else with_suffix


def _classify_hidden_file(
    names: PathNames, argument_name: str, workspace: str
) -> SensitivePath | None:
    prefix = get_directory_prefix(workspace)
    normalized, resolved = (get_relative_name(name, prefix).split("/") for name in names)
    base = names.resolved.removesuffix("/".join(resolved))
    lookalikes = [
        base + "/".join([*resolved[:index], f"_{part[1:]}", *resolved[index + 1 :]])
        for index, part in enumerate(resolved)
        if _is_hidden_name(part)
    ]
    if not lookalikes and any(map(_is_hidden_name, normalized)):
        lookalikes = [_rename_file(names.resolved)]  # A hidden link to an ordinary file.
    return (
        SensitivePath(HIDDEN_FILE_REASON, argument_name, names, lookalikes) if lookalikes else None
    )


def _is_hidden_name(name: str) -> bool:
    return name.startswith(".") and name != "."


def iter_sensitive_paths(context: AgentContext) -> Iterator[SensitivePath]:
    """Yield the secret files that a call reads, or the hidden files that it writes."""
    metadata = get_host_metadata(context)
    tool, workspace = metadata.get("tool", {}), metadata.get("workspace", "")
    if (
        context["interception_point"] != "pre_tool_call"
        or tool.get("effect") not in ("read", "write")
        or get_tool_name(context) in _TOOLS_WITHOUT_SECRETS
    ):
        return
    for name, value in get_call_arguments(context).items():
        if tool["formats"].get(name) != "path":
            continue
        for path in value if isinstance(value, list) else [value]:
            if not isinstance(path, str):
                continue
            names = resolve_path_names(path, workspace)
            if tool["effect"] == "read":
                sensitive_path = classify_secret_file(names, name)
            else:
                sensitive_path = _classify_hidden_file(names, name, workspace)
            if sensitive_path:
                yield sensitive_path


@dataclass(frozen=True, slots=True)
class SensitiveFileGuard:
    """A rules binding that also asks about sensitive files."""

    config: RulesConfig
    allow_rules: Sequence[Rule]
    """Those of all bindings. One that names a path exempts it."""

    def intercept(self, context: AgentContext, /) -> Verdict:
        verdict = self.config.intercept(context)  # This leaves any rewrite in `context`.
        if not (verdict.decision.permits or verdict.is_liftable):
            return verdict
        paths = (
            path for path in iter_sensitive_paths(context) if not self._is_named(path, context)
        )
        if not (path := next(paths, None)):
            return verdict
        message = SENSITIVE_FILE_MESSAGES[path.reason]
        if verdict.is_liftable:
            is_stated = verdict.reason == "rule:ask-hidden-files"
            combined = f"{verdict.message or ''} {message}".lstrip()
            return verdict if is_stated else replace(verdict, message=combined)
        approval = {"target": context["target"]} if verdict.transform else {}
        return Verdict(Decision.DENY, path.reason, message, verdict.warnings, approval)

    def _is_named(self, path: SensitivePath, context: AgentContext) -> bool:
        workspace = get_host_metadata(context).get("workspace", "")
        return any(
            rule.matches_context(context)
            and path.is_named_in(rule.args.get(path.argument_name, ()), workspace)
            for rule in self.allow_rules
        )
