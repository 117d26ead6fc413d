"""Execution of Python files that the user trusts: tool files and interceptors."""

import hashlib
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType


def run_module(path: Path, source: bytes | None = None) -> ModuleType:
    """Execute the file at `path`, or `source` if given, without writing bytecode beside it."""
    name = f"hookbench_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    # `linecache` warns when it formats a traceback through a module that has no spec.
    spec = ModuleSpec(name, SourceFileLoader(name, str(path)), origin=str(path))
    module = module_from_spec(spec)
    module.__file__ = str(path)
    sys.modules[name] = module  # Dataclasses and type hints look up their module by name.
    code = compile(path.read_bytes() if source is None else source, path, "exec", dont_inherit=True)
    exec(code, vars(module))
    return module
