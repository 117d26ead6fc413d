"""These tests use a fake transport and a fake resolver, and open no socket."""

import asyncio
import gzip
import ipaddress
import socket
import tracemalloc

import httpx
import pytest

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.web import MAX_BYTES, WebToolset

PUBLIC_IPV4, PUBLIC_IPV6 = "93.184.216.34", "2606:2800:220:1::1"


class FakeNetwork:
    """Returns `responses` in order. A name with several address lists returns those in order."""

    def __init__(self, *responses, dns_records=None):
        self.responses, self.requests = list(responses), []
        self.dns_records = {"site.test": [[PUBLIC_IPV4]], "www.site.test": [[PUBLIC_IPV4]]} | (
            dns_records or {}
        )

    async def resolve_host(self, host):
        if lookups := self.dns_records.get(host):
            return lookups.pop(0) if len(lookups) > 1 else lookups[0]
        try:
            return [str(ipaddress.ip_address(host))]
        except ValueError:
            raise socket.gaierror("Name not known") from None

    def handle_request(self, request):
        self.requests.append(request)
        if isinstance(response := self.responses.pop(0), Exception):
            raise response
        return response

    async def fetch_page(self, url="https://site.test/", private_hosts=(), timeout_seconds=30):
        web = WebToolset(
            private_hosts,
            self.resolve_host,
            httpx.MockTransport(self.handle_request),
            timeout_seconds,
        )
        return await web.get_tools()[0].run({"url": url}, None)


def make_text_response(text="hello"):
    return httpx.Response(200, text=text)


def make_redirect_response(location):
    return httpx.Response(302, headers={"location": location})


def make_raw_response(data, **headers):
    http_headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx.Response(200, headers=http_headers, stream=httpx.ByteStream(data))


async def test_fetch_connects_to_checked_address():
    network = FakeNetwork(httpx.Response(200, html="<h1>Hi</h1><script>x</script><p>a &amp; b"))
    assert await network.fetch_page("https://site.test:8443/a?b=1") == "Hi\na & b"
    [request] = network.requests
    assert str(request.url) == f"https://{PUBLIC_IPV4}:8443/a?b=1"
    assert request.headers["host"] == "site.test:8443"
    assert request.extensions["sni_hostname"] == "site.test"


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.1.1"),
        *("169.254.7.7", "100.64.0.1", "192.0.0.100", "224.0.0.1", "255.255.255.255"),
        *("::1", "::", "fe80::1", "fc00::1", "fec0::1", "ff02::1", "::127.0.0.1"),
        *("::ffff:127.0.0.1", "::ffff:a00:1", "64:ff9b::a00:1", "2002:7f00:1::", "2001::1"),
    ],
)
async def test_fetch_rejects_private_address_as_literal_dns_result_or_redirect(address):
    literal = f"http://[{address}]/" if ":" in address else f"http://{address}/"
    network = FakeNetwork(
        make_redirect_response(literal), dns_records={"mixed.test": [[PUBLIC_IPV4, address]]}
    )
    for url in (literal, "http://mixed.test/", "http://site.test/"):
        with pytest.raises(ToolError, match="private address"):
            await network.fetch_page(url)
    assert [request.url.host for request in network.requests] == [PUBLIC_IPV4]


@pytest.mark.parametrize(
    "host", ["2130706433", "0x7f.1", "127.1", "0177.0.0.1", "LocalHost.", "site.test@127.0.0.1"]
)
async def test_fetch_rejects_alternative_loopback_notation(host):
    network = FakeNetwork(dns_records={host.lower(): [["127.0.0.1"]]})
    with pytest.raises(ToolError, match=r"private address|Invalid IPv4"):
        await network.fetch_page(f"http://{host}/")
    assert not network.requests


async def test_fetch_checks_address_after_each_redirect():
    network = FakeNetwork(
        make_redirect_response("/b"), dns_records={"site.test": [[PUBLIC_IPV4], ["10.0.0.1"]]}
    )
    with pytest.raises(ToolError, match=r"private address 10\.0\.0\.1"):
        await network.fetch_page()
    assert len(network.requests) == 1


@pytest.mark.parametrize("entry", ["NAS.test", "10.0.0.5", "10.0.0.0/24"])
async def test_private_hosts_allows_only_listed_host(entry):
    network = FakeNetwork(
        make_text_response(),
        make_redirect_response("http://10.0.1.5/"),
        dns_records={"nas.test": [["10.0.0.5"]]},
    )
    assert await network.fetch_page("http://nas.test/", [entry]) == "hello"
    with pytest.raises(ToolError, match="private address"):
        await network.fetch_page("http://nas.test/", [entry])


async def test_fetch_follows_only_same_site_redirects():
    assert (
        await FakeNetwork(
            make_redirect_response("//www.site.test/a"),
            make_redirect_response("b"),
            make_text_response(),
        ).fetch_page()
        == "hello"
    )
    network = FakeNetwork(
        make_redirect_response("https://other.test/x"), dns_records={"other.test": [[PUBLIC_IPV4]]}
    )
    assert (await network.fetch_page()).endswith("To read it, fetch https://other.test/x")
    assert len(network.requests) == 1


@pytest.mark.parametrize("failure", [httpx.ConnectError("no route"), httpx.ConnectTimeout("")])
async def test_fetch_tries_next_address_after_connect_error(failure):
    network = FakeNetwork(
        failure, make_text_response(), dns_records={"site.test": [[PUBLIC_IPV6, PUBLIC_IPV4]]}
    )
    assert await network.fetch_page() == "hello"


@pytest.mark.parametrize(
    ("url", "expected_error"),
    [
        ("file:///notes.txt", "not an http"),
        ("site.test", "not an http"),
        ("http://site.test:99999/", "not an http|[Pp]ort"),
        ("http://unknown.test/", "Name not known"),
        ("http://site.test/\n", "Cannot fetch"),
        ("http://xn--/", "Cannot fetch"),
    ],
)
async def test_fetch_reports_invalid_url(url, expected_error):
    with pytest.raises(ToolError, match=expected_error):
        await FakeNetwork().fetch_page(url)


@pytest.mark.parametrize(
    ("responses", "expected_error"),
    [
        ([httpx.Response(404)], "HTTP 404"),
        ([make_raw_response(b"", content_type="image/png")], "not text but image/png"),
        ([make_raw_response(b"x", content_encoding="gzip, gzip")], "Content-Encoding gzip, gzip"),
        ([make_raw_response(b"not gzip", content_encoding="gzip")], "Cannot fetch"),
        ([make_redirect_response("ftp://site.test/")], "not an http"),
        ([make_redirect_response("http://[")], "Cannot fetch"),
        ([make_redirect_response("/") for _ in range(6)], "more than 5 times"),
    ],
)
async def test_fetch_reports_invalid_response(responses, expected_error):
    with pytest.raises(ToolError, match=expected_error):
        await FakeNetwork(*responses).fetch_page()


async def test_fetch_applies_declared_encoding_and_charset():
    content_type = "text/plain; charset=ISO-8859-1"
    response = make_raw_response(
        gzip.compress(b"caf\xe9"), content_type=content_type, content_encoding="gzip"
    )
    assert await FakeNetwork(response).fetch_page() == "café"


TRUNCATED_PAGE = "a" * MAX_BYTES + "\n[Truncated: the page exceeds the limit of 2 MiB.]"


async def test_fetch_truncates_endless_body_with_marker():
    async def stream_forever():
        while True:
            yield b"a" * 65536

    assert (
        await FakeNetwork(httpx.Response(200, content=stream_forever())).fetch_page()
        == TRUNCATED_PAGE
    )


async def test_fetch_limits_decompressed_size():
    network = FakeNetwork(
        make_raw_response(gzip.compress(b"a" * 40 * MAX_BYTES), content_encoding="gzip")
    )
    tracemalloc.start()
    text = await network.fetch_page()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert text == TRUNCATED_PAGE
    assert peak < 10 * MAX_BYTES


async def test_fetch_times_out_on_stalled_body():
    async def stream_then_block():
        yield b"a"
        await asyncio.Event().wait()

    with pytest.raises(ToolError, match=r"timed out after 0\.05 seconds"):
        await FakeNetwork(httpx.Response(200, content=stream_then_block())).fetch_page(
            timeout_seconds=0.05
        )
