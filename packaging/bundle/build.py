"""Builds the desktop bundle for this system into `dist/`. See docs/install.md."""

import os
import platform
import shutil
import subprocess
import sys
import venv
from pathlib import Path

BUNDLE_DIRECTORY = Path(__file__).resolve().parent
ROOT = BUNDLE_DIRECTORY.parents[1]
BUILD_DIRECTORY, DIST_DIRECTORY = ROOT / "build" / "bundle", ROOT / "dist"
PYTHON = (
    BUILD_DIRECTORY / "venv" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
)
BUILD_REQUIREMENTS = ("pyinstaller==6.22.3", "pyinstaller-hooks-contrib==2027.0", "pillow==13.1.0")


def run_module(*arguments: str | Path) -> None:
    """Run a module in the build environment. PYTHONPATH is unset, so only the wheel is bundled."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([PYTHON, "-m", *arguments], cwd=BUILD_DIRECTORY, env=environment, check=True)


def main() -> None:
    if not PYTHON.exists():
        venv.create(BUILD_DIRECTORY / "venv", with_pip=True)
    run_module(
        "pip",
        "install",
        "--quiet",
        "-c",
        ROOT / "packaging" / "constraints.txt",
        ROOT,
        *BUILD_REQUIREMENTS,
    )
    for plugin in BUILD_DIRECTORY.glob(
        "venv/**/libqgtk3.so"
    ):  # It would bundle this machine's GTK.
        plugin.unlink()
    path_options = ("--workpath", BUILD_DIRECTORY, "--distpath", DIST_DIRECTORY)
    run_module(
        "PyInstaller",
        "--noconfirm",
        "--clean",
        "--log-level=WARN",
        *path_options,
        BUNDLE_DIRECTORY / "hookbench.spec",
    )

    directory = DIST_DIRECTORY / ("Hookbench.app" if sys.platform == "darwin" else "hookbench")
    if sys.platform == "linux":
        icon = ROOT / "resources" / "icons" / "hookbench.svg"
        for file in (
            icon,
            BUNDLE_DIRECTORY / "hookbench.desktop",
            BUNDLE_DIRECTORY / "add-to-menu",
        ):
            shutil.copy(file, directory)
    program = directory / "Contents" / "MacOS" if sys.platform == "darwin" else directory
    version = subprocess.check_output([program / "hookbench", "--version"], text=True).split()[-1]
    name = f"hookbench-{version}-{platform.system()}-{platform.machine()}".lower()
    archive_format = "zip" if sys.platform == "win32" else "gztar"
    print(
        shutil.make_archive(
            str(DIST_DIRECTORY / name), archive_format, DIST_DIRECTORY, directory.name
        )
    )


if __name__ == "__main__":
    main()
