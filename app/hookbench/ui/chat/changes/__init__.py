"""Review and undo of the file changes that a conversation made."""
