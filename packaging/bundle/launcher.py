"""The bundle's entry point. It acts as `hookbench`, and as `python -m` for child processes."""

import os
import runpy
import sys
lazy import ctypes

import hookbench.cli.main


def restore_environment() -> None:
    """Commands, MCP servers and the browser must get the user's libraries, and not the bundle's.

    This process is not affected, since the dynamic loader has already read its search path.
    """
    for name in [name for name in os.environ if name.startswith("_PYI_")]:
        del os.environ[name]
    if sys.platform == "linux":
        os.environ.pop("LD_LIBRARY_PATH", None)
        if original := os.environ.pop("LD_LIBRARY_PATH_ORIG", ""):
            os.environ["LD_LIBRARY_PATH"] = original
    elif sys.platform == "darwin":  # The PATH from the Finder lacks Homebrew's `npx` or `uvx`.
        os.environ["PATH"] = (
            f"{os.environ.get('PATH', os.defpath)}:/opt/homebrew/bin:/usr/local/bin"
        )
    elif sys.platform == "win32":
        ctypes.windll.kernel32.SetDllDirectoryW(None)


def main() -> int:
    restore_environment()
    match sys.argv[1:]:
        case ["-P", "-m", module, *arguments] if module.startswith("hookbench."):
            sys.argv[1:] = arguments
            runpy.run_module(module, run_name="__main__")
            return 0
    return hookbench.cli.main.main()


if __name__ == "__main__":
    sys.exit(main())
