"""The composition root: the only module that builds and connects the engine's services."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from hookbench.engine.errors import FileError
from hookbench.engine.home import Home
from hookbench.engine.hooks.policy.file import PolicyFile
from hookbench.engine.journal.store import Journal
from hookbench.engine.keychain import Keychain
from hookbench.engine.models.pool import ModelPool
from hookbench.engine.settings import SettingsFile
from hookbench.engine.tool_registry import ToolRegistry
from hookbench.engine.tools.mcp.manager import McpManager
from hookbench.engine.tools.workspace.sandbox.runner import SandboxCommandRunner
from hookbench.engine.utils.files import quarantine_file
from hookbench.engine.utils.masking import Masker
from hookbench.engine.workbench import Workbench

_logger = logging.getLogger(__name__)


@asynccontextmanager
async def open_workbench(
    home: Home | None = None,
    *,
    policy: Path | None = None,
    plugins: Sequence[Path] = (),
    mcp: Path | None = None,
    masker: Masker | None = None,
) -> AsyncIterator[Workbench]:
    """Open the data directory, and yield a `Workbench` that is closed on exit.

    Args:
        home: The data directory. The default is `HOOKBENCH_HOME` or the platform's location.
        policy: A policy file to use instead of the user's.
        plugins: Plugin directories to load in addition to those in the settings.
        mcp: A file of MCP servers to use in addition to those in the settings.
        masker: The masker that collects the secrets in use.
    """
    home = home or Home.default()
    try:
        home.create()
    except OSError as error:
        raise FileError(home.root, f"cannot be the data directory: {error.strerror}") from error
    masker = masker or Masker()
    keychain = Keychain(masker)
    settings = _open_settings(home.settings)
    async with AsyncExitStack() as stack:
        journal = Journal(home.journal, masker)
        stack.callback(journal.close)
        models = ModelPool(home.models, keychain)
        stack.push_async_callback(models.aclose)
        mcp_manager = McpManager(home.oauth, keychain, masker)
        stack.push_async_callback(mcp_manager.aclose)
        policy_file = PolicyFile(policy or home.policy, masker, optional=policy is None)
        tool_registry = ToolRegistry(
            home, settings, mcp_manager, SandboxCommandRunner(), plugins, mcp
        )
        yield Workbench(home, settings, keychain, journal, policy_file, models, tool_registry)


def _open_settings(path: Path) -> SettingsFile:
    """Quarantine the file if it has a syntax error. Other errors surface on the next read."""
    settings = SettingsFile(path)
    try:
        settings.read()
    except FileError as error:
        if error.line:
            _logger.warning(
                "%s. It was renamed to %s, and the default settings apply.",
                error,
                quarantine_file(path),
            )
    return settings
