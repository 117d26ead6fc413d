"""The message composer and its drafts."""
