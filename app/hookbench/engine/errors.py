"""The engine's exceptions. Their messages are shown to the user."""

from pathlib import Path


class HookbenchError(Exception):
    """The base class of all expected failures."""


class UsageError(HookbenchError):
    """An argument is missing, has an invalid value, or names something that does not exist."""


class FileError(HookbenchError):
    """A file cannot be read or written, or has invalid content."""

    def __init__(self, path: Path, reason: str, line: int | None = None) -> None:
        super().__init__(f"{path}{f':{line}' if line else ''}: {reason}")
        self.path, self.reason, self.line = path, reason, line


class ModelError(HookbenchError):
    """A model could not be reached or loaded, or its response is invalid."""


class ContextOverflowError(ModelError):
    """The request does not fit the model's context window."""


class ToolsRefusedError(ModelError):
    """The server does not support tools for this model."""


class RetryableError(ModelError):
    """A transient failure: the same request may succeed on a retry."""

    def __init__(self, message: str, delay: float | None = None) -> None:
        """`delay` is the server's Retry-After in seconds, if it sent one."""
        super().__init__(message)
        self.delay = delay


class ToolError(HookbenchError):
    """A tool call is invalid or failed. The model receives the message."""


class PolicyError(HookbenchError):
    """A policy is invalid, so nothing may run under it."""


class PromptError(HookbenchError):
    """A prompt function cannot be rendered."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class JournalError(HookbenchError):
    """The journal cannot be read or written, so nothing may run."""


class BlockedError(HookbenchError):
    """A verdict denied a step."""


class ApprovalRequiredError(BlockedError):
    """A step needs approval, and there is no approver."""
