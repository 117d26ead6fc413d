import asyncio
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hookbench.engine.errors import ModelError
from hookbench.engine.events import Progress, discard_event
from hookbench.engine.models.local import starter
from hookbench.engine.models.local.downloads import fetch_hub_file, list_downloads
from hookbench.engine.models.registry.profiles import resolve_profile
from tests.support.scripted import EventRecorder

HUB_FILE = "owner/repo/m.gguf"
CONTENT = bytes(range(256)) * 8000
HALF_SIZE = len(CONTENT) // 2


class HubHandler(BaseHTTPRequestHandler):
    """Like the real hub, reports the file's hash and redirects to its content."""

    def do_GET(self):
        hub = self.server
        if "missing" in self.path:
            return self.send_head(404)
        if self.path != "/bytes":
            hub.paths.append(self.path)
            digest = hashlib.sha256(CONTENT).hexdigest()
            return self.send_head(302, {"Location": "/bytes", "X-Linked-ETag": f'"{digest}"'})
        start = int(self.headers["Range"].strip("bytes=-")) * hub.resumes
        hub.starts.append(start)
        if start >= len(hub.content):
            return self.send_head(416)
        rest = hub.content[start:]
        self.send_head(206 if hub.resumes else 200, {"Content-Length": len(rest), **hub.headers})
        self.wfile.write(rest[: hub.stops_at])
        if hub.hangs:
            self.rfile.read()
        return None

    def send_head(self, status, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as hub:
        vars(hub).update(content=CONTENT, resumes=True, stops_at=None, hangs=False)
        vars(hub).update(headers={}, paths=[], starts=[])
        hub.handle_error = lambda *_: None  # Some tests disconnect on purpose.
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}/")
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.shutdown()


async def test_concurrent_fetches_download_once_with_progress(hub, tmp_path):
    sink = EventRecorder()
    paths = await asyncio.gather(*(fetch_hub_file(tmp_path, HUB_FILE, sink) for _ in range(2)))
    assert [path.read_bytes() for path in paths] == [CONTENT, CONTENT]
    assert hub.paths == ["/owner/repo/resolve/main/m.gguf"]
    assert any(
        p.text.endswith("of 2 MB") and 0 < p.fraction <= 1 for p in sink.get_events(Progress)
    )


@pytest.mark.parametrize("resumes", [True, False])
async def test_cancelled_download_resumes_if_server_supports_ranges(hub, tmp_path, resumes):
    async def cancel_on_progress(progress):
        if progress.fraction:
            task.cancel()

    hub.stops_at, hub.hangs, hub.resumes = HALF_SIZE, True, resumes
    task = asyncio.create_task(fetch_hub_file(tmp_path, HUB_FILE, cancel_on_progress))
    with pytest.raises(asyncio.CancelledError):
        await task
    [part] = list_downloads(tmp_path)
    assert (part.name, part.is_complete) == (HUB_FILE, False) and 0 < part.size_bytes <= HALF_SIZE
    hub.stops_at, hub.hangs = None, False
    assert (await fetch_hub_file(tmp_path, HUB_FILE, discard_event)).read_bytes() == CONTENT
    assert hub.starts == [0, part.size_bytes * resumes]


async def test_broken_connection_keeps_partial_file(hub, tmp_path):
    hub.stops_at = HALF_SIZE
    with pytest.raises(ModelError, match=r"Cannot download .*closed connection"):
        await fetch_hub_file(tmp_path, HUB_FILE, discard_event)
    assert (await fetch_hub_file(tmp_path, HUB_FILE, discard_event)).read_bytes() == CONTENT
    assert hub.starts == [0, HALF_SIZE]


@pytest.mark.parametrize(
    "partial_content", [b"wrong", CONTENT + b"more"], ids=["start", "too long"]
)
async def test_checksum_mismatch_deletes_partial_file(hub, tmp_path, partial_content):
    (tmp_path / HUB_FILE).parent.mkdir(parents=True)
    (tmp_path / f"{HUB_FILE}.part").write_bytes(partial_content)
    with pytest.raises(ModelError, match="SHA-256"):
        await fetch_hub_file(tmp_path, HUB_FILE, discard_event)
    assert (await fetch_hub_file(tmp_path, HUB_FILE, discard_event)).read_bytes() == CONTENT


async def test_download_errors_give_reason(hub, tmp_path, closed_port_url, monkeypatch):
    async def assert_download_fails(name, message):
        with pytest.raises(ModelError, match=message):
            await fetch_hub_file(tmp_path, name, discard_event)

    await assert_download_fails("owner/repo/missing.gguf", "HTTP 404. The file does not exist")
    (tmp_path / "file").touch()
    await assert_download_fails("file/repo/m.gguf", "Cannot save .*Not a directory")
    hub.headers = {"Content-Type": "text/html"}
    await assert_download_fails(HUB_FILE, "returned HTML")
    monkeypatch.setenv("HF_ENDPOINT", closed_port_url)
    await assert_download_fails(HUB_FILE, "Are you online")
    assert list_downloads(tmp_path) == []


async def test_starter_with_wrong_checksum_is_rejected(hub, tmp_path):
    with pytest.raises(ModelError, match="SHA-256"):
        await starter.fetch_starter(tmp_path, discard_event)
    assert list_downloads(tmp_path) == []


async def test_failed_conversion_keeps_only_verified_weights(hub, tmp_path, monkeypatch):
    monkeypatch.setitem(
        starter._SHA256_BY_FILE, "model.safetensors", hashlib.sha256(CONTENT).hexdigest()
    )
    with pytest.raises(ModelError, match="Cannot convert"):
        await starter.fetch_starter(tmp_path, discard_event)
    assert [path.name for path in tmp_path.glob("*-source/*")] == ["model.safetensors"]


async def test_pool_lists_downloads_and_deletes_unused_ones(hub, workbench, home):
    assert workbench.models.list_downloads() == []
    async with workbench.models.acquire_model(resolve_profile(f"local:{HUB_FILE}", [])) as model:
        with pytest.raises(ModelError, match="not a GGUF"):
            await model.prepare(discard_event)
        [download] = workbench.models.list_downloads()
        assert (download.name, download.size_bytes, download.is_complete) == (
            HUB_FILE,
            len(CONTENT),
            True,
        )
        with pytest.raises(ModelError, match="in use"):
            await workbench.models.delete_download(download)
    await workbench.models.delete_download(download)
    assert workbench.models.list_downloads() == []
