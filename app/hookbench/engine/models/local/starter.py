"""The starter model: SmolLM2-135M-Instruct, from its publisher's repository."""

import asyncio
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from hookbench.engine.errors import ModelError
from hookbench.engine.events import Progress, Sink, discard_event
from hookbench.engine.models.local.downloads import build_hub_url, download_file, lock_download

STARTER_TITLE = "SmolLM2-135M-Instruct"
STARTER_DOWNLOAD_BYTES = 272_000_000
_REPOSITORY = f"HuggingFaceTB/{STARTER_TITLE}"
_SHA256_BY_FILE = {
    "config.json": "",
    "tokenizer_config.json": "",
    "tokenizer.json": "",
    "model.safetensors": "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c",
}


def get_starter_path(directory: Path) -> Path:
    return directory / f"{STARTER_TITLE}-Q8_0.gguf"


async def fetch_starter(directory: Path, sink: Sink) -> Path:
    """Return the starter's GGUF file in `directory`, downloading and converting it if missing."""
    path, source = get_starter_path(directory), directory / f"{STARTER_TITLE}-source"
    if path.exists():
        return path
    async with lock_download(path, sink):
        if not path.exists():
            for name, sha256 in _SHA256_BY_FILE.items():
                if not (source / name).exists():
                    progress_sink = sink if sha256 else discard_event  # The others are small.
                    await sink(Progress(f"Downloading {STARTER_TITLE}", 0))
                    await download_file(
                        build_hub_url(_REPOSITORY, name),
                        source / name,
                        STARTER_TITLE,
                        progress_sink,
                        sha256,
                    )
            await sink(Progress(f"Converting {STARTER_TITLE}"))
            try:
                await _convert_in_subprocess(source, source / path.name)
            except ModelError:
                for name, sha256 in _SHA256_BY_FILE.items():
                    if not sha256:  # A file with no checksum may be corrupt.
                        (source / name).unlink()
                raise
            (source / path.name).replace(path)
            shutil.rmtree(source)
    return path


async def _convert_in_subprocess(source: Path, target: Path) -> None:
    """Convert in a child process, so that it can be cancelled and its memory is released."""
    command = (sys.executable, "-P", "-m", f"{__package__}.convert", source, target, STARTER_TITLE)
    process = await asyncio.create_subprocess_exec(*command, stdout=DEVNULL, stderr=PIPE)
    try:
        _, log = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode:
        reason = log.decode(errors="replace").strip().rpartition("\n")[2]
        raise ModelError(f"Cannot convert {STARTER_TITLE}: {reason or 'the converter was killed'}")
