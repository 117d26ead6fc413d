import pytest

from hookbench.engine.utils.addresses import is_loopback


@pytest.mark.parametrize("host", ["localhost", "app.localhost", "127.0.0.1", "127.8.0.2", "::1"])
def test_is_loopback_accepts_loopback_hosts(host):
    assert is_loopback(host)


@pytest.mark.parametrize("host", ["", "127.a.test", "localhost.test", "notlocalhost", "10.0.0.1"])
def test_is_loopback_rejects_similar_hosts(host):
    assert not is_loopback(host)
