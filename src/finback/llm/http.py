"""All of finback's own HTTP, through libcurl. Connections are shared by every agent and thread.

Redirects are never followed, so a key goes only to the address that it was given for.
"""

from __future__ import annotations

import asyncio
import functools
import os
import re
import threading
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self
from urllib.parse import urlencode

import msgspec
import pycurl

from finback.core.language import tr
from finback.llm.failures import NetworkError, Refused, Response, Unreachable, host_of
from finback.llm.proxy import Proxy, proxy_for

CONNECT_SECONDS = 10
IDLE_CONNECTIONS = 256
LARGEST_REPLY = 32 << 20
"""Bytes that have arrived and are not read yet."""
_NOT_CONNECTED = (
    pycurl.E_COULDNT_RESOLVE_PROXY,
    pycurl.E_COULDNT_RESOLVE_HOST,
    pycurl.E_COULDNT_CONNECT,
    pycurl.E_OPERATION_TIMEDOUT,
    pycurl.E_SSL_CONNECT_ERROR,
    97,  # CURLE_PROXY, which pycurl has no name for
)


async def request(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    params: Mapping[str, str | float] | None = None,
    json: object = None,
    timeout: float = 30,
) -> Response:
    """One whole exchange, whatever its status. Raises `NetworkError` or `ConfigError`."""
    if params:
        url += ("&" if "?" in url else "?") + urlencode(params, errors="replace")
    try:
        with Exchange(method, url, headers or {}, None if json is None else encode(json)) as sent:
            return await asyncio.wait_for(sent.response(), timeout)
    except TimeoutError:
        raise NetworkError(
            tr(
                "{host} did not answer within {seconds:g} seconds; try again later.",
                host=host_of(url),
                seconds=timeout,
            )
        ) from None


class Exchange:
    """A request and its reply. Entering sends it, and leaving early closes the connection."""

    def __init__(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> None:
        self._host, self._proxy = host_of(url), proxy_for(url)
        self._curl = _prepare(method, url, headers, body, self._proxy)
        self._reader, self._news = asyncio.get_running_loop(), asyncio.Event()
        self._bytes_read = 0
        # The network thread fills in the rest.
        self._head: list[bytes] = []
        self._pieces: deque[bytes] = deque()
        self._bytes_arrived = 0
        self._telling = self._ended = False
        self._error: NetworkError | None = None

    def __enter__(self) -> Self:
        self._network, connections = _network(os.getpid())
        self._network.call_soon_threadsafe(self._start, connections)
        return self

    def __exit__(self, *_: object) -> None:
        if not self._ended:
            self._network.call_soon_threadsafe(lambda: self._transfer.cancel())

    async def status(self) -> int:
        await self._more()
        return self._status()

    async def read(self) -> bytes:
        """All of the body that has arrived since the last time. Empty at its end."""
        await self._more()
        data = b"".join([self._pieces.popleft() for _ in range(len(self._pieces))])
        self._bytes_read += len(data)
        return data

    async def response(self) -> Response:
        """Wait for the whole of it."""
        while not self._ended:
            await self._wait_for_news()
        if self._error:
            raise self._error
        fields = (line.decode("latin-1").partition(":") for line in self._head)
        headers = {name.lower(): value.strip() for name, colon, value in fields if colon}
        return Response(self._status(), headers, await self.read())

    def _status(self) -> int:
        """From the last status line, since a proxy's own may come first."""
        status = int(re.findall(rb"(?im)^http/\S+\s+(\d{3})", b"".join(self._head))[-1])
        if self._proxy and status == 407:
            raise Refused(_past_proxy(self._host, self._proxy, "authentication required"))
        return status

    async def _more(self) -> None:
        while not (self._pieces or self._ended):
            await self._wait_for_news()
        if self._error and not self._pieces:
            raise self._error

    async def _wait_for_news(self) -> None:
        await self._news.wait()
        self._news.clear()

    # On the network thread

    def _start(self, connections: pycurl.AsyncCurlMulti) -> None:
        self._curl.setopt(pycurl.HEADERFUNCTION, self._head.append)
        self._curl.setopt(pycurl.WRITEFUNCTION, self._arrived)
        self._transfer = connections.add_handle(self._curl)
        self._transfer.add_done_callback(self._end)

    def _end(self, transfer: asyncio.Future[pycurl.Curl]) -> None:
        if not transfer.cancelled() and (error := transfer.exception()):
            self._error = _explained(error, self._host, self._proxy)
        self._curl.close()
        self._ended = True
        self._tell_reader()

    def _arrived(self, piece: bytes) -> int | None:
        """Waking another thread costs more than a token, so a burst of pieces wakes it once."""
        self._bytes_arrived += len(piece)
        if self._bytes_arrived - self._bytes_read > LARGEST_REPLY:
            return 0  # which libcurl takes for an error
        self._pieces.append(piece)
        if not self._telling:
            self._telling = True
            self._network.call_soon(self._tell_reader)
        return None

    def _tell_reader(self) -> None:
        self._telling = False
        with suppress(RuntimeError):  # its loop has closed
            self._reader.call_soon_threadsafe(self._news.set)


def encode(value: Any) -> bytes:
    """JSON in which a lone surrogate, which servers refuse, has become "?"."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        import json

        return json.dumps(value, ensure_ascii=False).encode(errors="replace")


@functools.cache
def _network(pid: int) -> tuple[asyncio.AbstractEventLoop, pycurl.AsyncCurlMulti]:
    """libcurl's own thread, since it cannot run on Windows' usual loop. A fork needs another."""
    loop, connections = asyncio.SelectorEventLoop(), pycurl.AsyncCurlMulti()
    connections.setopt(pycurl.M_MAXCONNECTS, IDLE_CONNECTIONS)
    threading.Thread(target=loop.run_forever, name="finback-network", daemon=True).start()
    return loop, connections


def _prepare(
    method: str, url: str, headers: Mapping[str, str], body: bytes | None, proxy: Proxy | None
) -> pycurl.Curl:
    curl, fields = pycurl.Curl(), {"user-agent": "finback", "expect": "", **headers}
    if body is not None:
        fields["content-type"] = "application/json"
        curl.setopt(pycurl.POSTFIELDS, body)
    curl.setopt(pycurl.CUSTOMREQUEST, method)
    curl.setopt(pycurl.URL, url.replace(" ", "%20").encode(errors="replace"))
    curl.setopt(pycurl.ACCEPT_ENCODING, "")  # all that it can unpack
    curl.setopt(pycurl.HTTPHEADER, [f"{name}: {value}" for name, value in fields.items()])
    curl.setopt(pycurl.PROXY, proxy.url.encode(errors="replace") if proxy else "")
    curl.setopt(pycurl.NOPROXY, "")  # `proxy_for` has decided
    # HTTP/2 would keep a stalled connection, and send the retry down it too.
    curl.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
    curl.setopt(pycurl.CONNECTTIMEOUT, CONNECT_SECONDS)
    curl.setopt(pycurl.TCP_KEEPALIVE, True)
    curl.setopt(pycurl.NOSIGNAL, True)
    curl.setopt(pycurl.SSL_OPTIONS, pycurl.SSLOPT_NATIVE_CA)
    curl.setopt(pycurl.PROXY_SSL_OPTIONS, pycurl.SSLOPT_NATIVE_CA)
    if bundle := os.fsencode(os.environ.get("SSL_CERT_FILE", "")):
        curl.setopt(pycurl.CAINFO, bundle)
        curl.setopt(pycurl.PROXY_CAINFO, bundle)
    if folder := os.fsencode(os.environ.get("SSL_CERT_DIR", "")):
        with suppress(pycurl.error):  # Windows' own TLS has no such folder
            curl.setopt(pycurl.CAPATH, folder)
            curl.setopt(pycurl.PROXY_CAPATH, folder)
    return curl


def _explained(error: BaseException, host: str, proxy: Proxy | None) -> NetworkError:
    """One of libcurl's errors. Only a certificate's `detail` is quoted, as it holds no password."""
    code, detail = int(error.args[0]), str(error.args[-1])
    if code == pycurl.E_WRITE_ERROR:
        return Refused(tr("The server's reply is over {mb} MB.", mb=LARGEST_REPLY >> 20))
    if code == pycurl.E_URL_MALFORMAT:
        return Refused(tr("{host} is not a valid server address.", host=host))
    if code in (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_CACERT_BADFILE):
        return Refused(
            tr(
                "The TLS certificate of {host} was not accepted ({cause}); if a company proxy or "
                "your own server issued it, add its authority to the system's certificates.",
                host=host,
                cause=detail,
            )
        )
    if "wrong version number" in detail:
        return Refused(
            tr("{host} does not speak TLS; try http:// in place of https://.", host=host)
        )
    if proxy and re.search(r"response 407|authentication|User was rejected", detail):
        return Refused(_past_proxy(host, proxy, "authentication required"))
    if code not in _NOT_CONNECTED and "CONNECT" not in detail:
        return NetworkError(tr("The connection to {host} broke; check the network.", host=host))
    if proxy:
        return Unreachable(_past_proxy(host, proxy, pycurl.easy_strerror(code)))
    return Unreachable(
        tr(
            "Could not connect to {host} ({cause}); check the address, the network, "
            "and that the server is running.",
            host=host,
            cause=pycurl.easy_strerror(code),
        )
    )


def _past_proxy(host: str, proxy: Proxy, cause: str) -> str:
    return tr(
        "Could not reach {host} through the proxy in {variable} ({cause}); "
        "check the proxy, or remove that setting.",
        host=host,
        variable=proxy.variable,
        cause=cause,
    )
