"""The export formats, and the signing, verification and import of `jsonl`."""
