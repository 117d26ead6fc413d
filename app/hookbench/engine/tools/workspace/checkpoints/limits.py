"""What a checkpoint covers. docs/undo.md states these values."""

MAX_FILE_BYTES = 128 << 20
MAX_TREE_BYTES = 4 << 30
MAX_ENTRY_COUNT = 1_000_000
GIT_DIRECTORY_NAME = ".git"

GAP_DESCRIPTIONS = frozendict(
    size=f"larger than {MAX_FILE_BYTES >> 20} MiB",
    total=f"beyond the limit of {MAX_TREE_BYTES >> 30} GiB in total, or half the free disk space",
    count=f"beyond the limit of {MAX_ENTRY_COUNT:,} entries",
    unreadable="not readable",
    unstable="being written by another process",
    special="a socket or a device",
)
"""By the stored code of a gap, why a checkpoint lacks a path's content."""
