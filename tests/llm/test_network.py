"""Real proxies and TLS on loopback. The name model.invalid exists only inside these proxies."""

import asyncio
import contextlib
import gzip
import shutil
import socket
import ssl
import subprocess
import sys
import urllib.request
from base64 import b64encode

import pytest
from support.asking import ask, events_of, model_at, question

from finback.core.errors import ConfigError, ModelError
from finback.llm import http, proxy
from finback.llm.failures import NetworkError, Refused, Unreachable
from finback.llm.proxy import proxy_for
from finback.testing import Reply, Server


@contextlib.asynccontextmanager
async def listening(handle):
    async def serve(reader, writer):
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            await handle(reader, writer)

    listener = await asyncio.start_server(serve, "127.0.0.1", 0)
    with contextlib.closing(listener):
        yield f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"


def answering(response):
    async def handle(reader, writer):
        await reader.read(65536)
        writer.write(response)
        writer.write_eof()
        await reader.read()

    return listening(handle)


def proxy_to(server, seen):
    """Speaks SOCKS5 and HTTP, and sends everything to `server`."""

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)

    async def handle(reader, writer):
        opening = await reader.read(65536)
        if opening[0] == 5:
            writer.write(b"\5\0")
            seen.append(await reader.read(512))
            writer.write(b"\5\0\0\1" + bytes(6))
            opening = b""
        else:
            seen.append(opening)
            if opening.startswith(b"CONNECT"):
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                opening = b""
        from_server, to_server = await asyncio.open_connection(*server.server_address)
        with contextlib.closing(to_server):
            to_server.write(opening)
            await asyncio.gather(pipe(reader, to_server), pipe(from_server, writer))

    return listening(handle)


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def tls_server(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test "
        "-addext subjectAltName=DNS:model.invalid,IP:127.0.0.1 -addext basicConstraints=CA:FALSE "
        "-keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    server = Server()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with server:
        yield server


@pytest.mark.parametrize(
    ("variable", "prefix"),
    [
        ("HTTP_PROXY", "http://"),
        ("http_proxy", ""),
        ("ALL_PROXY", "socks://"),
        ("all_proxy", "socks5://"),
    ],
)
async def test_requests_go_through_the_proxy(server, monkeypatch, variable, prefix):
    seen = []
    async with proxy_to(server, seen) as address:
        monkeypatch.setenv(variable, prefix + address)
        events = await events_of(model_at("http://model.invalid", key="k"))
    assert events[-1].message.text == "Done." and b"model.invalid" in seen[0]


@pytest.mark.skipif(sys.platform != "linux", reason="SSL_CERT_FILE is how Linux adds an authority")
async def test_https_is_tunnelled_with_the_proxys_password(tls_server, tmp_path, monkeypatch):
    seen = []
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    async with proxy_to(tls_server, seen) as address:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me@corp:p w@{address}")
        events = await events_of(model_at("https://model.invalid", key="sk-secret"))
    assert events[-1].message.text == "Done."
    assert b64encode(b"me@corp:p w") in seen[0] and b"sk-secret" not in seen[0]


@pytest.mark.parametrize("scheme", ["http", "socks5", "ftp"])
async def test_a_dead_proxy_is_named_and_loopback_ignores_it(
    server, closed_port, monkeypatch, scheme
):
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:hunter2@{closed_port}")
    with pytest.raises((ModelError, ConfigError), match="ALL_PROXY") as caught:
        await events_of(model_at("https://model.invalid", key="k"))
    assert "hunter2" not in str(caught.value)
    assert (await ask(server))[-1].message.text == "Done."


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxy_that_wants_a_password_is_not_retried(monkeypatch, scheme):
    async with answering(b"HTTP/1.1 407 Who\r\ncontent-length: 0\r\n\r\n") as address:
        monkeypatch.setenv("ALL_PROXY", address)
        with pytest.raises(Refused, match="ALL_PROXY"):
            await events_of(model_at(f"{scheme}://model.invalid", key="k"))


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("*", "192.0.2.1", True),
        ("a.invalid, .Corp.invalid", "gpu.corp.invalid", True),
        ("corp.invalid", "notcorp.invalid", False),
        ("192.0.2.0/24", "192.0.2.7:8000", True),
        ("gpu.invalid:8000", "gpu.invalid:8000", True),
        ("gpu.invalid:8000", "gpu.invalid", False),
        ("", "[::1]:80", True),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, host, direct):
    monkeypatch.setenv("HTTP_PROXY", "127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (proxy_for(f"http://{host}/v1") is None) == direct


async def test_a_desktops_proxy_is_used_when_no_variable_names_one(server, monkeypatch):
    seen = []
    async with proxy_to(server, seen) as address:
        monkeypatch.setattr(proxy, "HAS_SYSTEM_PROXY", True)
        monkeypatch.setattr(urllib.request, "getproxies", lambda: {"http": f"http://{address}"})
        monkeypatch.setattr(urllib.request, "proxy_bypass", lambda host: host == "near.invalid")
        await events_of(model_at("http://model.invalid", key="k"))
    assert b"model.invalid" in seen[0]
    assert proxy_for("http://near.invalid") is proxy_for(server.url) is None
    monkeypatch.setenv("ALL_PROXY", "127.0.0.1:9")
    assert proxy_for("http://model.invalid").variable == "ALL_PROXY"


async def test_a_self_signed_server_gets_nothing(tls_server):
    with pytest.raises(Refused, match="TLS certificate"):
        await events_of(model_at(tls_server.url.replace("http", "https")))
    assert not tls_server.exchanges


async def test_https_to_a_plain_server():
    async with answering(b"HTTP/1.1 400 Bad\r\n\r\n") as address:
        with pytest.raises(Refused, match="does not speak TLS"):
            await events_of(model_at(f"https://{address}"))


async def test_a_wrong_address_gets_few_retries(closed_port):
    retries = []
    with pytest.raises(ModelError, match=f"Could not connect to {closed_port}"):
        async for event in model_at(f"http://{closed_port}").stream(question()):
            retries.append(event)
    assert len(retries) == 2


async def test_a_redirect_does_not_carry_the_key_away(server):
    with Server() as other:
        server.play([Reply(status=307, headers={"Location": f"{other.url}/chat/completions"})])
        with pytest.raises(ModelError, match="redirects"):
            await ask(server, key="sk-secret")
        assert not other.connections


OK = b"HTTP/1.1 200 OK\r\n\r\n"


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (OK + b"<html>Welcome</html>", "not with a model's stream"),
        (OK + b'\n\n{\n"error": {"message": "900-second timeout"}}', "900-second timeout"),
        (b"HTTP/1.1 502 Bad\r\n\r\n<html><title>Bad Gateway</title>", r"\(Bad Gateway\)"),
        (b"SSH-2.0-OpenSSH\r\n", "broke"),
        (b"", "broke"),
    ],
)
async def test_things_that_are_not_a_models_stream(response, message):
    async with answering(response) as address:
        with pytest.raises(ModelError, match=message):
            await events_of(model_at(f"http://{address}", retries=0))


async def test_a_stream_may_be_split_anywhere():
    frame = 'data:{"choices":[{"delta":{"content":"你好"},"finish_reason":"stop"}]}'

    async def handle(reader, writer):
        await reader.read(65536)
        for byte in OK + f": hi\r\n\r\n{frame}".encode():
            writer.write(bytes([byte]))
            await asyncio.sleep(0.001)

    async with listening(handle) as address:
        assert (await events_of(model_at(f"http://{address}")))[-1].message.text == "你好"


async def test_a_cancel_closes_the_connection_of_a_silent_server():
    asked, hung_up = asyncio.Event(), asyncio.Event()

    async def handle(reader, writer):
        await reader.read(65536)
        asked.set()
        await reader.read()
        hung_up.set()

    async with listening(handle) as address:
        asking = asyncio.create_task(events_of(model_at(f"http://{address}")))
        await asked.wait()
        asking.cancel()
        await hung_up.wait()
    assert asking.cancelled()


async def test_an_endless_reply_is_refused(monkeypatch):
    monkeypatch.setattr(http, "LARGEST_REPLY", 1 << 20)
    async with answering(OK + bytes(2 << 20)) as address:
        with pytest.raises(Refused, match="over 1 MB"):
            await http.request("GET", f"http://{address}")


async def test_a_socks_proxy_that_wants_a_password_is_not_retried(monkeypatch):
    async with answering(b"\5\xff") as address:
        monkeypatch.setenv("ALL_PROXY", f"socks5://{address}")
        with pytest.raises(Refused, match="ALL_PROXY"):
            await events_of(model_at("https://model.invalid", key="k"))


async def test_a_proxy_that_cannot_reach_the_server_is_named(monkeypatch):
    async with answering(b"HTTP/1.1 502 No\r\ncontent-length: 0\r\n\r\n") as address:
        monkeypatch.setenv("ALL_PROXY", address)
        with pytest.raises(Unreachable, match="ALL_PROXY"):
            await events_of(model_at("https://model.invalid", key="k"))


async def test_a_packed_reply_and_an_odd_status_line_are_read():
    head = b"http/1.1 200 OK\r\ncontent-encoding: gzip\r\n\r\n"
    async with answering(head + gzip.compress(b"words")) as address:
        response = await http.request("GET", f"http://{address}/a path")
    assert (response.status, response.body) == (200, b"words")


async def test_a_simple_request_times_out():
    async with listening(lambda reader, _: reader.read()) as address:
        with pytest.raises(NetworkError, match="did not answer"):
            await http.request("GET", f"http://{address}", timeout=0.05)
