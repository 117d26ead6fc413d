"""Models that run on this computer: downloads, conversion and the embedded llama.cpp."""
