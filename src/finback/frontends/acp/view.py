"""A session's events as the protocol's updates, live or replayed from the store."""

from __future__ import annotations

from base64 import b64encode

from msgspec.structs import asdict

from finback.agent.gauge import context_tokens
from finback.app.figures import price
from finback.app.receipt import receipt_lines
from finback.app.session import Session
from finback.core import events as ev
from finback.core.effects import Diff
from finback.core.language import tr
from finback.core.messages import ToolCall, UserMessage
from finback.core.printable import printable
from finback.core.toolnames import describe
from finback.frontends.acp.editor import Editor, Json, verbatim
from finback.frontends.bill import Bill
from finback.frontends.replay import standing
from finback.frontends.wording import brief, for_user
from finback.store.log import new_id

SHOWN_CHARACTERS = 8000
DEEPEST_INPUT = 100  # the SDK cannot encode JSON that is nested much deeper
_KINDS = {
    **dict.fromkeys(("bash", "pwsh", "job"), "execute"),
    **dict.fromkeys(("edit", "write"), "edit"),
    **dict.fromkeys(("grep", "glob", "web_search"), "search"),
    **dict.fromkeys(("subagent", "todo_write"), "think"),
    "read": "read",
    "web_fetch": "fetch",
}


class View:
    def __init__(self, editor: Editor, session: Session) -> None:
        self._editor, self._session = editor, session
        self.waiting: dict[str, Json] = {}
        """The cards of the calls that have not started, by the model's id for each."""
        self._ids: dict[str, str] = {}
        """A card's id is ours, since some servers give many calls the same one."""
        self._progress: dict[str, str] = {}
        self._streamed = False
        self._bill = Bill(session)
        session.subscribe(self._live)

    def replay(self) -> None:
        for event in standing(self._session.store, self._session.id):
            if isinstance(event, ev.Said) and not event.message.note:
                self._echo(event.message)
            elif not isinstance(event, ev.TodosChanged):  # only the last plan matters
                self._show(event)
        for open_call in self._ids:  # left by a crash
            self._change(open_call, status="failed")
        if self._session.todos:
            self._show(ev.TodosChanged(self._session.todos))
        self.show_usage()

    def show_usage(self) -> None:
        chat, currency = self._session.chat, self._session.setup.currency
        cost = {"amount": price(self._bill.usage, currency), "currency": currency.upper()}
        size = chat.agent.model.context_window
        self._editor.update("usage_update", used=context_tokens(chat), size=size, cost=cost)

    def card(self, call: ToolCall) -> Json:
        arguments, kind = call.shown_arguments, _KINDS.get(call.name, "other")
        card: Json = {"title": self._title(call), "kind": kind}
        if call.arguments.count("{") + call.arguments.count("[") < DEEPEST_INPUT:
            card["rawInput"] = arguments
        if isinstance(path := arguments.get("file_path"), str) and path.isprintable():
            return {**card, "locations": [{"path": self._absolute(path)}]}
        return card

    def diff(self, diff: Diff) -> Json:
        path = self._absolute(diff.path)
        content = {"type": "diff", "path": path, "oldText": diff.old or None, "newText": diff.new}
        return {"content": [content], "locations": [{"path": path, "line": diff.line}]}

    def _echo(self, message: UserMessage) -> None:
        self._editor.stream("user_message_chunk", message.text)
        self._editor.end_message()
        for image in message.images:
            data = {"mimeType": image.media_type, "data": b64encode(image.data).decode()}
            self._editor.update("user_message_chunk", content={"type": "image", **data})

    def _live(self, event: ev.Event) -> None:
        self._show(event)
        if isinstance(event, ev.Replied):
            self.show_usage()

    def _show(self, event: ev.Event) -> None:
        editor = self._editor
        match event:
            case ev.TextDelta(text) | ev.ReasoningDelta(text):
                self._streamed, thought = True, isinstance(event, ev.ReasoningDelta)
                editor.stream("agent_thought_chunk" if thought else "agent_message_chunk", text)
            case ev.Retrying(reason, n, most):
                line = tr("{reason} Trying again ({n} of {most}).", reason=reason, n=n, most=most)
                editor.say(f"{tr('The reply above is void.')}\n{line}" if self._streamed else line)
                self._streamed = False
            case ev.Replied(message):
                if not self._streamed:
                    editor.stream("agent_thought_chunk", message.reasoning)
                    editor.stream("agent_message_chunk", message.text)
                editor.end_message()
                self._streamed = False
                self.waiting = {c.id: self._open(c.id, self.card(c)) for c in message.calls}
            case ev.CallStarted(call):
                self.waiting.pop(call.id, None)
                self._change(call.id, status="in_progress")
            case ev.CallOutput(id, text):
                self._append(id, text)
            case ev.CallFinished(call, result):
                shown = self.diff(event.diff) if event.diff else _excerpt(for_user(result.text))
                failed = result.is_error or event.exit_code
                self._change(call.id, status="failed" if failed else "completed", **shown)
                for known in (self.waiting, self._ids, self._progress):
                    known.pop(call.id, None)
            case ev.Nested(id, ev.CallStarted(call)):
                self._append(id, self._title(call) + "\n")
            case ev.TodosChanged(todos):
                editor.update("plan", entries=[asdict(t) | {"priority": "medium"} for t in todos])
            case ev.Notice(text) | ev.Nested(_, ev.Notice(text)):
                editor.say(text)
            case ev.TurnEnded(receipt=receipt):
                editor.end_message()
                self._streamed = False
                if receipt and (event.usage.requests or receipt.files):
                    editor.say("\n".join(receipt_lines(receipt, self._session.setup.currency)))

    def _open(self, id: str, card: Json) -> Json:
        card = {"toolCallId": new_id(), "status": "pending", **card}
        self._ids[id] = card["toolCallId"]
        self._editor.update("tool_call", **card)
        return card

    def _change(self, id: str, **fields: object) -> None:
        if id in self._ids:
            self._editor.update("tool_call_update", toolCallId=self._ids[id], **fields)

    def _append(self, id: str, text: str) -> None:
        """An update replaces all of a card's content, so only the end is sent again."""
        self._progress[id] = (self._progress.get(id, "") + text)[-SHOWN_CHARACTERS:]
        self._change(id, content=[verbatim(self._progress[id])])

    def _title(self, call: ToolCall) -> str:
        name, subject = describe(call)
        line = subject if name in ("bash", "pwsh") else f"{name} {subject}"
        return brief(printable(self._editor.mask(line)), 200) or call.name

    def _absolute(self, path: str) -> str:
        return str(self._session.agent.workspace.resolve(path))


def _excerpt(text: str) -> Json:
    half = SHOWN_CHARACTERS // 2
    shown = text if len(text) <= SHOWN_CHARACTERS else f"{text[:half]}\n…\n{text[-half:]}"
    return {"content": [verbatim(shown)]}
