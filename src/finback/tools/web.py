"""`web_search` and `web_fetch`, through DeepSeek's endpoints and on the same key."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from finback.agent.tool import Arguments, Tool, ToolContext, tool
from finback.core.credentials import Credentials, from_variables, is_address
from finback.core.effects import READ_ONLY, Effects
from finback.core.errors import ToolError

T = TypeVar("T")
RESULTS = 6
PAGE_CHARACTERS = 30_000
MAX_QUERIES = 5
MAX_QUERY_CHARACTERS = 128
MAX_URL_CHARACTERS = 8192
_SUMMARY_CHARACTERS = 1000
_FETCH_REFUSALS = {
    403: "The fetch service's security policy does not allow this address.",
    404: "The page has no usable content: it may be gone, or need a login.",
}


class _Result(Struct):
    url: str
    title: str | None = None
    summary: str | None = None
    snippet: str | None = None
    date: str | None = None


class _Results(Struct):
    results: list[_Result]


class _Page(Struct):
    content: str
    title: str | None = None


def web_tools(credentials: Credentials) -> list[Tool]:
    """Both tools, bound to credentials that are the `DEEPSEEK_*` ones."""
    return _tools(lambda: credentials)


def _tools(credentials: Callable[[], Credentials]) -> list[Tool]:
    @tool(effects=READ_ONLY)
    async def web_search(
        query: str = "", queries: list[str] | None = None, *, context: ToolContext
    ) -> str:
        """Search the web. Operators: site: "phrase" -word after:2026-01-01"""
        texts = [" ".join(context.secrets.mask(text).split()) for text in queries or [query]]
        if not all(0 < len(text) <= MAX_QUERY_CHARACTERS for text in texts):
            raise ToolError(f"query must have 1 to {MAX_QUERY_CHARACTERS} characters.")
        if len(texts) > MAX_QUERIES:
            raise ToolError(f"Search for at most {MAX_QUERIES} queries at once.")
        found = [result for text in texts for result in await _search(credentials(), text, context)]
        return "\n\n".join(map(_describe, found)) or "No results."

    @tool(effects=lambda arguments: Effects(read_only=True, urls=(_address(arguments["url"]),)))
    async def web_fetch(url: str, offset: int | None = None, *, context: ToolContext) -> str:
        """Read a public web page as Markdown."""
        page = await _post(credentials(), "fetch", {"url": _address(url)}, _Page)
        if not page.content.strip():
            raise ToolError(_FETCH_REFUSALS[404])
        _charge(context)
        text = context.secrets.mask(f"{page.title or ''}\n\n{page.content}".strip())
        return _part(text, max(0, offset or 0))

    return [_with_queries_unlisted(web_search), web_fetch]


def _with_queries_unlisted(search: Tool) -> Tool:
    """DeepSeek's own harness sends `queries`, so it is taken, but it costs no tokens."""

    def validate(sent: Arguments) -> Arguments:
        given = search.validate(sent)  # rules and hooks look at `query`
        return given | {"query": " ".join(given["queries"] or [given["query"]])}

    listed = {"properties": {"query": {"type": "string"}}, "required": ["query"]}
    spec = replace(search.spec, parameters=search.spec.parameters | listed)
    return replace(search, spec=spec, validate=validate)


async def _search(credentials: Credentials, query: str, context: ToolContext) -> list[_Result]:
    found = await _post(credentials, "search", {"query": query, "count": RESULTS}, _Results)
    if found.results:
        _charge(context)
    return found.results[:RESULTS]


def _describe(result: _Result) -> str:
    title = f"{result.title or ''} {(result.date or '')[:10]}".strip()
    summary = " ".join((result.summary or result.snippet or "").split())[:_SUMMARY_CHARACTERS]
    return "\n".join(filter(None, [title, result.url, summary]))


def _part(text: str, start: int) -> str:
    if start >= len(text):
        raise ToolError(f"offset is past the end: the page has {len(text)} characters.")
    end = start + PAGE_CHARACTERS
    more = f"\n[{len(text) - end} more characters. Next: offset={end}]" if end < len(text) else ""
    return text[start:end] + more


def _address(url: str) -> str:
    """The policy judges the very address that is then sent."""
    url = url.strip()
    url = url if "://" in url else f"https://{url}"
    if not is_address(url) or not url.isprintable() or set(urlsplit(url).netloc) & set("@\\ "):
        raise ToolError("url must be an http or https address with no user or password.")
    if len(url) > MAX_URL_CHARACTERS:
        raise ToolError(f"url is over {MAX_URL_CHARACTERS} characters.")
    return url


async def _post(credentials: Credentials, endpoint: str, body: object, shape: type[T]) -> T:
    from finback.llm import http
    from finback.llm.failures import Response, host_of
    from finback.tools.service import ask

    base = credentials.base_url.rstrip("/")
    for route in ("/v1", "/beta", "/anthropic"):  # the endpoints hang from the root alone
        base = base.removesuffix(route)

    async def send() -> Response:
        url = f"{base}/v1/tools/{endpoint}"
        response = await http.request("POST", url, headers=credentials.bearer, json=body)
        if endpoint == "fetch" and response.status in _FETCH_REFUSALS:
            raise ToolError(_FETCH_REFUSALS[response.status])
        if response.status in (404, 405):
            raise ToolError(f"{host_of(url)} offers no web {endpoint}.")
        return response

    return await ask(send, shape, credentials)


def _charge(context: ToolContext) -> None:
    from finback.llm.prices import WEB_CALL

    context.meter.spend(WEB_CALL)


def _from_environment() -> Credentials:
    """Only the `DEEPSEEK_*` variables: the model itself may run on any server."""
    variables = {name: os.environ.get(name) for name in ("DEEPSEEK_API_KEY", "DEEPSEEK_BASE_URL")}
    if credentials := from_variables(variables, "the environment"):
        return credentials
    raise ToolError("The web tools need DEEPSEEK_API_KEY to be set.")


web_search, web_fetch = _tools(_from_environment)
