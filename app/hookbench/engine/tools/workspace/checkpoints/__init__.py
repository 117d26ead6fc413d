"""Checkpoints of a workspace, and the undo of a tool's changes. docs/undo.md describes them."""
