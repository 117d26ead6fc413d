"""Use cases of the prompt editor: listing, analyzing, previewing, renaming and running."""
