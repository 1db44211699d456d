import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from finback.agent.tool import ToolContext
from finback.core.credentials import Credentials
from finback.core.errors import ToolError
from finback.llm import retry
from finback.testing import Reply, Server
from finback.tools import weather_tool, web_fetch, web_search, web_tools

RESULT = {
    "title": "Release notes",
    "url": "https://example.com/notes",
    "snippet": "Short.",
    "summary": "What\nchanged.",
    "content": "",
    "rerank_score": 2.1,
    "site_name": None,
    "date": "2026-10-17T00:00:00Z",
}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_DELAY", 0)


@pytest.fixture
def server(monkeypatch):
    with Server(api_key="sk-test") as server:
        monkeypatch.setenv("DEEPSEEK_BASE_URL", server.url + "/v1")
        monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-test")
        yield server


async def test_search_is_charged_only_for_results(server):
    context = ToolContext()
    assert await web_search("nothing", context=context) == "No results."
    assert context.meter.usage.usd == 0
    server.search = lambda request: {"results": [RESULT, RESULT | {"date": None, "summary": ""}]}
    assert await web_search(" 发布 \n notes", context=context) == (
        "Release notes 2026-10-17\nhttps://example.com/notes\nWhat changed.\n\n"
        "Release notes\nhttps://example.com/notes\nShort."
    )
    assert server.web_requests[-1]["query"] == "发布 notes"
    assert (context.meter.usage.web_calls, context.meter.usage.usd) == (1, 0.00075)


async def test_a_list_of_queries_is_taken_but_not_offered(server):
    server.search = lambda request: {"results": [RESULT | {"title": request["query"]}]}
    context = ToolContext()
    arguments = web_search.validate({"queries": ["one", "two"]})
    assert arguments["query"] == "one two"
    output = await web_search.run(arguments, context)
    assert [part.split()[0] for part in output.text.split("\n\n")] == ["one", "two"]
    assert context.meter.usage.web_calls == 2
    assert "queries" not in str(web_search.spec)
    with pytest.raises(ToolError, match="at most 5"):
        await web_search(queries=list("abcdef"), context=context)


async def test_a_long_page_comes_in_parts(server):
    server.fetch = lambda request: {"title": "T", "content": "字" * 40_000 + "end"}
    first = await web_fetch("example.com/a", context=ToolContext())
    assert first.startswith("T\n\n字") and first.endswith("Next: offset=30000]")
    assert (await web_fetch("example.com/a", 30_000, context=ToolContext())).endswith("字end")
    assert web_fetch.effects({"url": "example.com/a"}).urls == (server.web_requests[0]["url"],)


@pytest.mark.parametrize(
    ("reply", "requests", "message"),
    [
        (Reply("Slow down", status=429), 3, "Slow down"),
        (Reply("Busy", status=503), 3, "Busy"),
        (Reply("Denied", status=403), 1, "security policy"),
        (Reply("Nothing", status=404), 1, "no usable content"),
        (Reply("Insufficient Balance", status=402), 1, "no balance"),
        ({"title": "", "content": ""}, 1, "no usable content"),
        ({"unexpected": 1}, 1, "makes no sense"),
    ],
)
async def test_failures_are_explained_and_free(server, reply, requests, message):
    server.fetch, context = lambda request: reply, ToolContext()
    with pytest.raises(ToolError, match=message):
        await web_fetch("https://example.com", context=context)
    assert (len(server.web_requests), context.meter.usage.usd) == (requests, 0)


async def test_a_passing_failure_is_retried(server):
    replies = iter([Reply("Timeout", status=408), {"results": [RESULT]}])
    server.search = lambda request: next(replies)
    assert "Release notes" in await web_search("notes", context=ToolContext())


async def test_what_the_service_would_refuse_is_not_sent(server):
    urls = ["file:///notes.txt", "https://me:pw@example.com", "https://", "https://[", "a.b\\@c.d"]
    for url in [*urls, "https://example.com/" + "a" * 9000]:
        with pytest.raises(ToolError, match="url"):
            await web_fetch(url, context=ToolContext())
    for query in (" ", "a" * 129):
        with pytest.raises(ToolError, match="1 to 128"):
            await web_search(query, context=ToolContext())
    assert server.web_requests == []


async def test_credentials(server, monkeypatch):
    search, _ = web_tools(Credentials(base_url=server.url, api_key="sk-wrong", source=".env"))
    with pytest.raises(ToolError, match=r"rejected the API key from \.env"):
        await search("a", context=ToolContext())
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    monkeypatch.delenv("DEEPSEEK_BASE_URL")
    monkeypatch.setenv("LLM_BASE_URL", server.url)
    with pytest.raises(ToolError, match="need DEEPSEEK_API_KEY"):
        await web_search("a", context=ToolContext())


VILLAGE = {"name": "北京", "latitude": 30.7, "longitude": 108.7, "admin1": "重庆市"}
CAPITAL = {"name": "北京市", "latitude": 39.9, "longitude": 116.4, "population": 18_960_744}
PARIS = {"name": "Paris", "latitude": 48.9, "longitude": 2.3, "country": "France"}
PLACES = {"北京": [VILLAGE], "北京市": [CAPITAL], "Paris": [PARIS, PARIS | {"country": "Canada"}]}


class OpenMeteo(BaseHTTPRequestHandler):
    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        self.server.queries.append(query)
        status, body = self.server.fault or (200, self.answer(query))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def answer(self, query):
        if "name" in query:
            found = PLACES.get(query["name"])
            return {"generationtime_ms": 0.5} | ({"results": found} if found else {})
        degrees = "°F" if query.get("temperature_unit") == "fahrenheit" else "°C"
        now = {"time": "2027-01-02T20:30", "interval": 900, "weather_code": 71}
        daily = {"time": ["2027-01-02", "2027-01-03"], "weather_code": [0, None]}
        return {
            "current": now | {"temperature_2m": -3.5, "relative_humidity_2m": 40},
            "current_units": {"temperature_2m": degrees, "relative_humidity_2m": "%"},
            "daily": daily | {"temperature_2m_max": [0, None]},
            "daily_units": {"temperature_2m_max": degrees},
        }

    def log_message(self, *arguments):
        pass


@pytest.fixture
def meteo():
    with ThreadingHTTPServer(("127.0.0.1", 0), OpenMeteo) as server:
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.queries, server.fault = [], None
        server.tool = weather_tool(f"{url}/search", f"{url}/forecast")
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("city", ["北京", "北京市"])
async def test_a_chinese_name_means_the_city_and_not_a_village(meteo, city):
    assert await meteo.tool(city) == (
        "北京市 (data: Open-Meteo.com)\n"
        "Now, 2027-01-02T20:30: light snow, -3.5°C, humidity 40%\n"
        "2027-01-02: clear, high 0°C\n"
        "2027-01-03: no data"
    )
    assert (meteo.queries[0]["language"], meteo.queries[-1]["latitude"]) == ("zh", "39.9")


async def test_imperial_units_and_namesakes(meteo):
    report = await meteo.tool("Paris", "imperial")
    assert "-3.5°F" in report
    assert report.endswith("Other places of that name: Paris, Canada")
    assert meteo.queries[-1]["wind_speed_unit"] == "mph"


async def test_weather_failures(meteo):
    with pytest.raises(ToolError, match="No place is called"):
        await meteo.tool("No&count=1 where")
    assert meteo.queries[0]["name"] == "No&count=1 where"
    for status, tries in [(429, 1), (502, 3)]:
        meteo.queries, meteo.fault = [], (status, {"error": True, "reason": "Try tomorrow"})
        with pytest.raises(ToolError, match="Try tomorrow" if status < 500 else "could not answer"):
            await meteo.tool("Paris")
        assert len(meteo.queries) == tries


async def test_a_server_without_search_says_so(server):
    search, _ = web_tools(Credentials(base_url=f"{server.url}/relay", api_key="sk-test"))
    with pytest.raises(ToolError, match="offers no web search"):
        await search("notes", context=ToolContext())
