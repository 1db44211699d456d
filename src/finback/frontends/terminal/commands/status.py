"""Commands that report: the bill, the context, jobs and MCP servers."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable

from finback.agent.gauge import Gauge, context_tokens
from finback.app import figures
from finback.core.language import tr
from finback.core.messages import AssistantMessage, Message, UserMessage
from finback.core.tokens import size
from finback.frontends.terminal.controller import Controller
from finback.frontends.terminal.lines import ACCENT, BAD, DIM, GOOD, WARNING, width_of
from finback.frontends.terminal.menus import Choice
from finback.frontends.terminal.tables import table
from finback.llm.prices import is_peak, next_off_peak, spec_for


async def cost(controller: Controller, arguments: str) -> None:
    screen, usage = controller.screen, controller.bill.usage
    options, currency = controller.session.agent.options, controller.session.setup.currency
    spec = spec_for(options.model, options.models)
    scale = 1 if is_peak() else spec.off_peak
    hit, miss, output = (figures.money(each * scale, currency) for each in getattr(spec, currency))
    rows = [
        (tr("Input, cached"), f"{usage.hit:,}", hit),
        (tr("Input, new"), f"{usage.miss:,}", miss),
        (tr("Output"), f"{usage.output:,}", output),
        (tr("  of which thinking"), f"{usage.reasoning:,}", ""),
    ]
    _tabulate(controller, ("", tr("tokens"), tr("a million, now")), rows)
    screen.gap()
    screen.say(
        tr(
            "Total: {cost}. Requests: {requests}. Web calls: {web}.",
            cost=figures.cost(usage, currency),
            requests=usage.requests,
            web=usage.web_calls,
        )
    )
    if not any(spec.usd + spec.cny):
        screen.say(tr("No prices are known for {model}.", model=options.model), DIM)
    elif is_peak() and spec.off_peak != 1:
        end = f"{next_off_peak().astimezone():%H:%M}"
        screen.say(tr("Peak prices apply until {time}.", time=end), DIM)
    for at, tokens, cause in controller.bill.misses[-10:]:
        when = figures.moment(at, "%m-%d %H:%M")
        text = tr(
            "{when}: {n:,} tokens missed the cache: {cause}.", when=when, n=tokens, cause=cause
        )
        screen.say(text, WARNING)


async def context(controller: Controller, arguments: str) -> None:
    chat, screen = controller.session.chat, controller.screen
    used, window = context_tokens(chat), chat.agent.model.context_window
    parts = Counter({tr("System prompt and tools"): Gauge.of(chat).fixed})
    for message in chat.history:
        parts[_kind(message)] += size([message])
    shares = {name: tokens / parts.total() for name, tokens in parts.items()}
    rows = [(name, f"{share * used:,.0f}", f"{share:.0%}") for name, share in shares.items()]
    _tabulate(controller, ("", tr("tokens, about"), ""), rows)
    total = tr("{used:,} of {window:,} tokens", used=used, window=window)
    length = max(0, min(20, screen.width - width_of([("", total)]) - 2))
    filled = min(length, round(length * used / window))
    screen.print([[], [(ACCENT, "━" * filled), (DIM, "─" * (length - filled)), ("", f"  {total}")]])


def _kind(message: Message) -> str:
    if isinstance(message, UserMessage):
        return tr("Notes and attached files") if message.note else tr("Your messages")
    return tr("Replies") if isinstance(message, AssistantMessage) else tr("Tool results")


def _tabulate(controller: Controller, head: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    cells = [[[("", text)] for text in row] for row in rows]
    names = [[(DIM, text)] for text in head]
    controller.screen.print(table(cells, controller.screen.width, names, right=(1, 2)))


async def jobs(controller: Controller, arguments: str) -> None:
    session, screen = controller.session, controller.screen
    jobs, now = dict(session.agent.shell.jobs), time.monotonic()
    running = {
        id: Choice(f"{id}: {screen.mask(job.line)}", figures.clock(now - job.started))
        for id, job in jobs.items()
        if job.running
    }
    choices = {0: Choice(tr("Keep all")), **running}
    if not running:
        screen.say(tr("No job is running."), DIM)
    elif id := await screen.choose(tr("Stop a job?"), choices, searchable=True):
        await jobs[id].stop()
        session.tell("job", f"The user stopped job {id}.")
        screen.say(tr("Stopped job {id}.", id=id), DIM)


async def mcp(controller: Controller, arguments: str) -> None:
    servers, screen = controller.session.agent.extensions.mcp, controller.screen
    if not (found := servers.status()):
        screen.say(tr("No MCP server is configured."), DIM)
        return
    rows = []
    for server in found:
        state = {
            "connected": (GOOD, tr("tools: {count}", count=server.tools)),
            "pending": (DIM, tr("connecting")),
            "failed": (BAD, screen.mask(server.error)),
        }[server.state]
        rows.append([[("", server.name)], [state], [(DIM, server.origin)]])
    screen.print(table(rows, screen.width))
    if any(server.state == "failed" for server in found):
        servers.retry()
        screen.say(tr("Reconnecting those that failed."), DIM)
