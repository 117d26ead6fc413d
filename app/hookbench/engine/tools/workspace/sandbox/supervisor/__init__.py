"""The helper processes that observe a sandboxed command's system calls.

They run as `python -I -S` with this directory as a top-level package, so that they start quickly
and never compete for the engine's GIL. Import only the standard library, and siblings relatively.

A path can change after it was read, so these checks do not withstand a deliberate race.
"""
