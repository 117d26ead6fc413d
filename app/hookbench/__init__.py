"""Hookbench: run any model with tools, under a policy that checks and records every step.

Each name is imported on first use. docs/library.md is the guide.
"""

lazy from hookbench.engine import events
lazy from hookbench.engine.agent.agent import Agent
lazy from hookbench.engine.agent.model_source import open_model
lazy from hookbench.engine.agent.result import TurnResult
lazy from hookbench.engine.errors import (
    BlockedError,
    FileError,
    HookbenchError,
    JournalError,
    ModelError,
    PolicyError,
    ToolError,
    UsageError,
)
lazy from hookbench.engine.hooks.approvals import Approval, Approved, Denied, Remember
lazy from hookbench.engine.hooks.enforcer import PolicyEnforcer
lazy from hookbench.engine.hooks.policy import Policy
lazy from hookbench.engine.hooks.session import ClientInfo
lazy from hookbench.engine.messages import Attachment, Message, ToolCall
lazy from hookbench.engine.models.served import ServedModel
lazy from hookbench.engine.tools.base import ToolResult
lazy from hookbench.engine.tools.python import tool
lazy from hookbench.engine.tools.workspace import Workspace
lazy from hookbench.engine.traces.exports.verify import verify_trace
lazy from hookbench.engine.traces.recorder import TraceRecorder
lazy from hookbench.engine.version import __version__ as __version__

__all__ = [
    "Agent",
    "Approval",
    "Approved",
    "Attachment",
    "BlockedError",
    "ClientInfo",
    "Denied",
    "FileError",
    "HookbenchError",
    "JournalError",
    "Message",
    "ModelError",
    "Policy",
    "PolicyEnforcer",
    "PolicyError",
    "Remember",
    "ServedModel",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "TraceRecorder",
    "TurnResult",
    "UsageError",
    "Workspace",
    "events",
    "open_model",
    "tool",
    "verify_trace",
]
