"""Resumable downloads from the Hugging Face hub."""

import asyncio
import hashlib
import os
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import filelock
import httpx

from hookbench.engine.errors import ModelError
from hookbench.engine.events import Progress, Sink
from hookbench.engine.models.adapters.connections import open_response
from hookbench.engine.models.adapters.endpoint import create_http_client

_PARTIAL_SUFFIX = ".part"


@dataclass(frozen=True, slots=True)
class Download:
    name: str
    """The path relative to the models directory: `owner/repo/file.gguf` for a hub file."""
    path: Path
    size_bytes: int
    is_complete: bool


def list_downloads(directory: Path) -> list[Download]:
    """List the model files in `directory`, and the large files of incomplete downloads."""
    suffixes = (".gguf", ".safetensors", _PARTIAL_SUFFIX)

    return [
        Download(
            path.relative_to(directory).as_posix().removesuffix(_PARTIAL_SUFFIX),
            path,
            path.stat().st_size,
            is_complete=path.suffix.lower() == ".gguf",
        )
        for path in sorted(directory.rglob("*"))
        if path.suffix.lower() in suffixes and path.is_file()
    ]


def build_hub_url(repo: str, name: str) -> str:
    hub = os.environ.get("HF_ENDPOINT", "").rstrip("/") or "https://huggingface.co"
    return f"{hub}/{quote(repo)}/resolve/main/{quote(name)}"


async def fetch_hub_file(directory: Path, name: str, sink: Sink) -> Path:
    """Return the path of the hub file `name` in `directory`, downloading it if it is missing."""
    path = directory / name
    owner, repo, file = name.split("/", 2)
    if not path.exists():
        async with lock_download(path, sink):
            if not path.exists():
                await sink(Progress(f"Downloading {path.stem}", 0))
                await download_file(build_hub_url(f"{owner}/{repo}", file), path, path.stem, sink)
    return path


@asynccontextmanager
async def lock_download(path: Path, sink: Sink) -> AsyncIterator[None]:
    """Hold a lock on `path`, waiting for any other task or process that is creating it."""
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"), blocking=False)
    while True:
        try:
            with _translate_file_errors(path):
                lock.acquire()
            break
        except filelock.Timeout:
            await sink(Progress(f"Waiting for another download of {path.name}"))
            await asyncio.sleep(0.5)
    try:
        yield
    finally:
        lock.release()


async def download_file(url: str, path: Path, title: str, sink: Sink, sha256: str = "") -> None:
    """Download `url` to `path`, which exists only once complete. A cancelled download resumes."""
    partial_path = path.with_name(path.name + _PARTIAL_SUFFIX)
    with _translate_file_errors(path), _translate_http_errors(url):
        hub_sha256 = await _resume_download(url, partial_path, title, sink)
        if sha256 := sha256 or hub_sha256:
            await sink(Progress(f"Checking {title}"))
            if await asyncio.to_thread(_compute_sha256, partial_path) != sha256:
                partial_path.unlink(missing_ok=True)
                raise ModelError(f"The download of {title} failed its SHA-256 check. Try again.")
        partial_path.replace(path)


async def _resume_download(url: str, partial_path: Path, title: str, sink: Sink) -> str:
    """Download the rest of `partial_path`. Return the SHA-256 that the hub reports, or ""."""
    offset = partial_path.stat().st_size if partial_path.exists() else 0
    headers = {"Accept-Encoding": "identity", "Range": f"bytes={offset}-"}
    async with create_http_client(url) as client:
        request = client.build_request("GET", url, headers=headers, timeout=60)
        async with open_response(client, request, follow_redirects=True) as response:
            is_already_complete = response.status_code == 416 and offset > 0
            if not is_already_complete:
                await _write_response(response.raise_for_status(), partial_path, title, sink)
    etags = "".join(hop.headers.get("X-Linked-ETag", "") for hop in (*response.history, response))
    return match[0] if (match := re.search(r"[0-9a-f]{64}", etags)) else ""


async def _write_response(
    response: httpx.Response, partial_path: Path, title: str, sink: Sink
) -> None:
    if response.headers.get("Content-Type", "").startswith("text/html"):
        raise ModelError(
            f"Cannot download {title}: the server returned HTML, such as a login page."
        )
    with partial_path.open("ab" if response.status_code == 206 else "wb") as file:
        total_bytes = file.tell() + int(response.headers.get("Content-Length", 0))
        reported_at = 0.0
        async for chunk in response.aiter_bytes():
            file.write(chunk)
            if time.monotonic() - reported_at > 0.1:
                reported_at = time.monotonic()
                await sink(_create_progress(title, file.tell(), total_bytes))


def _create_progress(title: str, received_bytes: int, total_bytes: int) -> Progress:
    if received_bytes > total_bytes:  # The server sent no Content-Length.
        return Progress(f"Downloading {title}: {received_bytes / 1e6:,.0f} MB")
    return Progress(
        f"Downloading {title}: {received_bytes / 1e6:,.0f} of {total_bytes / 1e6:,.0f} MB",
        received_bytes / total_bytes,
    )


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _translate_file_errors(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except filelock.Timeout:
        raise
    except OSError as error:
        raise ModelError(f"Cannot save {path}: {error.strerror}.") from error


@contextmanager
def _translate_http_errors(url: str) -> Iterator[None]:
    try:
        yield
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        hint = " The file does not exist or is private." if status in (401, 403, 404) else ""
        raise ModelError(f"Cannot download {url}: HTTP {status}.{hint}") from error
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        reason = str(error).rstrip(".") or type(error).__name__
        raise ModelError(f"Cannot download {url}: {reason}. Are you online?") from error
