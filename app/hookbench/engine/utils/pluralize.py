"""English plurals for messages."""


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun`, as in "1 file" or "1,200 files"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"
