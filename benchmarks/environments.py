"""Virtual environments for the peer frameworks, whose pins conflict with Hookbench's."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]
ENVIRONMENTS_DIRECTORY = REPOSITORY_ROOT / "build" / "benchmarks"


@dataclass(frozen=True)
class PeerEnvironment:
    name: str
    requirements: tuple[str, ...]
    base_python: str = sys.executable

    def ensure_installed(self):
        """Create the environment unless it is up to date, and return its interpreter."""
        directory = ENVIRONMENTS_DIRECTORY / self.name
        python = directory / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
        # The stamp is written last, so an interrupted installation is repeated.
        stamp_path = directory / "installed.txt"
        stamp = "\n".join([self.base_python, *self.requirements])
        if not (python.exists() and stamp_path.exists() and stamp_path.read_text() == stamp):
            print(f"Installing {self.name} into {directory}", file=sys.stderr, flush=True)
            subprocess.run(
                [self._find_base_python(), "-m", "venv", "--clear", directory], check=True
            )
            install = [python, "-m", "pip", "install", "--quiet", *self.requirements]
            subprocess.run(install, check=True)
            stamp_path.write_text(stamp)
        return python

    def _find_base_python(self):
        path = shutil.which(self.base_python)
        if path is None:
            sys.exit(f"The {self.name} environment needs {self.base_python}, which is not on PATH.")
        return path


AGENT_FRAMEWORK = PeerEnvironment(
    "agent-framework",
    ("agent-framework-core==1.29.0", "agent-framework-openai==1.19.1", "agent-hooks-sdk==0.1.0b3"),
)
# Semantic Kernel pins a release of pydantic that has no wheel for Python 3.15.
SEMANTIC_KERNEL = PeerEnvironment("semantic-kernel", ("semantic-kernel==1.45.0",), "python3.14")
