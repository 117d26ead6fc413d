"""The function runner: inputs, preview, reply and comparison."""
