"""The bubblewrap sandbox of `shell.run`. `runner` is its entry point."""
