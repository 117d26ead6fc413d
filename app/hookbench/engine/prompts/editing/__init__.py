"""Editing prompt functions on disk, preserving everything that was not edited."""
