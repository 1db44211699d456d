"""Which proxy the environment, or else the desktop, names for an address."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from finback.core.credentials import is_loopback
from finback.core.errors import ConfigError
from finback.core.language import tr

# Names are resolved by the proxy, since local DNS is often what a proxy is there to avoid.
SCHEMES = {"http": "http", "https": "https"} | dict.fromkeys(
    ("socks", "socks5", "socks5h"), "socks5h"
)

HAS_SYSTEM_PROXY = sys.platform in ("win32", "darwin")


class Proxy(NamedTuple):
    variable: str
    url: str


def proxy_for(url: str) -> Proxy | None:
    """None means a direct connection. A proxy that cannot be used is an error, never that."""
    target = urlsplit(url)
    variable, value = _first_set(f"{target.scheme}_proxy", "all_proxy")
    if not (value or HAS_SYSTEM_PROXY) or is_loopback(url):
        return None
    if not value:
        from urllib.request import getproxies, proxy_bypass  # slow to import

        variable, value = tr("the system's settings"), getproxies().get(target.scheme, "")
        if not value or proxy_bypass(target.hostname or ""):
            return None
    exceptions = _first_set("no_proxy")[1].lower().replace(",", " ").split()
    port = target.port or (443 if target.scheme == "https" else 80)
    if any(_covers(entry, target.hostname or "", port) for entry in exceptions):
        return None
    try:
        parts = urlsplit(value if "://" in value else f"http://{value}")
        if parts.scheme in SCHEMES and parts.hostname and parts.port != 0:
            login, at, host = parts.netloc.rpartition("@")
            login = quote(login, safe=":%")  # people write me@corp.com and p@ss as they are
            return Proxy(variable, f"{SCHEMES[parts.scheme]}://{login}{at}{host}")
    except ValueError:
        pass
    raise ConfigError(  # the value is not quoted, since it may hold a password
        tr(
            "The proxy in {variable} is not usable; write it as http://HOST:PORT or "
            "socks5://HOST:PORT, or remove it.",
            variable=variable,
        )
    )


def _first_set(*names: str) -> tuple[str, str]:
    for name in names:
        for spelling in (name, name.upper()):
            if value := os.environ.get(spelling, "").strip():
                return spelling, value
    return "", ""


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether one NO_PROXY entry (`*`, a domain, an address or a network) covers the target."""
    from ipaddress import ip_address, ip_network

    entry = entry.removesuffix(f":{port}").strip("[]")
    try:
        return ip_address(host) in ip_network(entry, strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith("." + entry.lstrip("*."))
