"""Which addresses a data file may lead to. These are pure functions: nothing here connects to anything."""

import httpx
import pytest

from paracap.data import download
from paracap.data.hosts import may_connect
from paracap.data.names import url_host

PUBLIC = ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
PRIVATE = [
    *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1"),
    *("::1", "::", "fc00::1", "fec0::1", "::ffff:127.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "2002:c0a8:101::1"),
]
NEVER = [
    *("169.254.169.254", "169.254.170.2", "100.100.100.200", "168.63.129.16", "192.0.0.192", "224.0.0.1"),
    *("fe80::1", "fd00:ec2::254", "::ffff:169.254.169.254", "64:ff9b::a9fe:a9fe"),
]


@pytest.mark.parametrize("address", PUBLIC + PRIVATE + NEVER)
def test_only_the_main_host_may_be_private_and_none_a_metadata_service(address):
    assert may_connect(address, allow_private=False) == (address in PUBLIC)
    assert may_connect(address, allow_private=True) == (address not in NEVER)


@pytest.mark.parametrize(
    "url", ["HTTP://Shop.test:81/a", "https://a.test@b.test/a@c", "http://[::1]:80?a", "http://a#b"]
)
def test_the_host_that_is_shown_is_the_one_that_is_asked(url):
    assert url_host(url) == httpx.URL(url).host


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [("7", 7), ("86400", 60), ("Fri, 01 Jan 2100 00:00:00 GMT", 60), ("Sat, 01 Jan 2000 00:00:00 GMT", 0), ("soon", 0)],
)
def test_retry_after_is_seconds_or_a_date(asked, seconds):
    assert download._retry_after(httpx.Response(429, headers={"Retry-After": asked})) == seconds
