"""The PyInstaller spec. `build.py` runs it, in an environment that has the wheel installed."""

import sys
import sysconfig
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

from PyInstaller.building.api import COLLECT, EXE, PYZ
from PyInstaller.building.build_main import Analysis
from PyInstaller.building.osx import BUNDLE
from PyInstaller.utils.hooks import collect_data_files, collect_submodules, copy_metadata
from PySide6.QtCore import QSize
from PySide6.QtGui import QImageReader

import hookbench
from hookbench.engine.home import RESOURCES

STDLIB_DIRECTORY = sysconfig.get_path("stdlib")
BUILD_TOOLS = {
    "altgraph",
    "pillow",
    "pip",
    "pyinstaller",
    "pyinstaller-hooks-contrib",
    "setuptools",
}
EXCLUDED_MODULES = {"antigravity", "ensurepip", "idlelib", "lib2to3", "this", "tkinter", "turtle"}
EXCLUDED_MODULES |= {"PIL", "_tkinter", "distutils", "readline", "setuptools", "turtledemo"}


def iter_hidden_imports():
    """Yield Hookbench's modules, which load by name, and the standard library, for Python tools."""
    yield from collect_submodules("hookbench", lambda name: not name.endswith("__main__"))
    for name in filter(find_spec, sys.stdlib_module_names - EXCLUDED_MODULES):
        yield name
        for file in Path(STDLIB_DIRECTORY, name).rglob("*.py"):
            parts = file.relative_to(STDLIB_DIRECTORY).with_suffix("").parts
            if not {"test", "tests", "__init__", "__main__"} & set(parts):
                yield ".".join(parts)


def iter_data_files():
    yield from collect_data_files("hookbench")
    yield from collect_data_files("agent_hooks")
    # The window finds the package for its font, and never imports it.
    yield from collect_data_files("qtawesome", True, includes=["__init__.py", "fonts/phosphor*"])
    for distribution in distributions():  # The metadata includes the license.
        if distribution.name.lower().replace("_", "-") not in BUILD_TOOLS:
            yield from copy_metadata(distribution.name)


def render_icon():
    """Write the icon as a PNG, which PyInstaller converts to the platform's format."""
    reader = QImageReader(str(RESOURCES / "icons" / "hookbench.svg"))
    reader.setScaledSize(QSize(1024, 1024))
    reader.read().save(icon_path := str(Path(workpath, "hookbench.png")))
    return icon_path


analysis = Analysis(
    ["launcher.py"], hiddenimports=list(iter_hidden_imports()), datas=list(iter_data_files()), excludes=list(EXCLUDED_MODULES)
)
# Qt's hook would load Qt for every command, and leave its plugin path to child processes.
# PySide6 finds its plugins without it.
scripts = [script for script in analysis.scripts if script[0] != "pyi_rth_pyside6"]
# The graphics driver is the user's, and may need a newer C++ runtime than this machine's.
binaries = [
    binary for binary in analysis.binaries if not binary[0].startswith(("libstdc++", "libgcc_s."))
]
archive = PYZ(analysis.pure)


def create_executable(name, console):
    icon_path = None if sys.platform == "linux" else render_icon()
    return EXE(archive, scripts, exclude_binaries=True, name=name, console=console, icon=icon_path)


executables = [create_executable("hookbench", console=True)]
if sys.platform != "linux":
    executables.append(create_executable("hookbench-window", console=False))
collection = COLLECT(*executables, binaries, analysis.datas, name="hookbench")
if sys.platform == "darwin":
    BUNDLE(
        collection,
        name="Hookbench.app",
        icon=render_icon(),
        version=hookbench.__version__,
        info_plist={"CFBundleExecutable": "hookbench-window", "LSBackgroundOnly": False},
    )
