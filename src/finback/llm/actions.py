"""The `json` protocol, for models without tool calling: each reply is one JSON action.

Only the wire sees that format. The history holds ordinary calls, results and answers.
"""

from __future__ import annotations

import json
import re

from finback.core.credentials import Credentials
from finback.core.errors import BadReply, ConfigError
from finback.core.language import tr
from finback.core.messages import AssistantMessage, Prompt, ToolSpec, UserMessage
from finback.core.text import well_formed
from finback.llm.action_format import FINAL, FORMAT, describe, dump, reply_schema
from finback.llm.chat import Chat
from finback.llm.draft import Draft
from finback.llm.options import ModelOptions
from finback.llm.wire import Answered, Json

OPENING_PIECES = 64
"""An answer that has not begun within this many pieces is shown only once it is whole."""
ACTION = re.compile(r'\s*(?:```\w*\s*)?\{\s*"action"\s*:\s*"([^"]+)"\s*,\s*')
"""How a reply begins, perhaps in a code fence: `{"action": "NAME", `."""
ANSWER = re.compile(ACTION.pattern + r'"answer"\s*:\s*"')
WHOLE_CHARACTERS = re.compile(r'(?:[^"\\]+|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*')
"""The inside of a JSON string, up to its closing quote or to half an escape."""
_lenient = json.JSONDecoder(strict=False)  # small models put raw line breaks in strings


class Actions(Chat):
    def __init__(self, credentials: Credentials, options: ModelOptions) -> None:
        super().__init__(credentials, options)
        self._formats = ["json_object"] if self.deepseek else ["json_schema", "json_object"]
        """The ways to enforce the format that the server has not refused, best first."""

    def fields(self, prompt: Prompt) -> Json:
        if not prompt.tools:
            return super().fields(prompt)
        if any(tool.name == FINAL for tool in prompt.tools):
            raise ConfigError(tr("The json protocol cannot have a tool named final_answer."))
        tools = "\n".join(map(describe, prompt.tools))
        return super().fields(Prompt(f"{prompt.system}\n\nTools:\n{tools}\n\n{FORMAT}".lstrip()))

    def step_fields(self, prompt: Prompt, tool_choice: str | None, max_tokens: int | None) -> Json:
        fields = super().step_fields(prompt, None, max_tokens)
        if prompt.tools and self._formats:
            wanted: Json = {"type": self._formats[0]}
            if wanted["type"] == "json_schema":
                schema = reply_schema(prompt.tools, tool_choice or "auto")
                wanted["json_schema"] = {"name": "action", "schema": schema}
            fields["response_format"] = wanted
        return fields

    def assistant(self, message: AssistantMessage, prompt: Prompt) -> Json:
        actions = [
            f'{{"action": {dump(call.name)}, "input": {call.arguments}}}' for call in message.calls
        ]
        answer = dump({"action": FINAL, "answer": message.text}) if prompt.tools else message.text
        text = "\n".join(actions) or answer
        return super().assistant(
            AssistantMessage(text, message.reasoning, (), message.echo), prompt
        )

    def results(self, answered: Answered) -> list[Json]:
        text = "\n\n".join(f"Result of {call.name}:\n{result.text}" for call, result in answered)
        images = tuple(image for _, result in answered for image in result.images)
        return [self.user(UserMessage(text, images))]

    def new_draft(self, prompt: Prompt) -> Draft:
        typed = any(isinstance(m, UserMessage) and m.note == "output" for m in prompt.messages)
        return ActionDraft(prompt.tools, typed) if prompt.tools else Draft()

    def adapt(self, complaint: str, prompt: Prompt) -> bool:
        about_format = re.search(r"(?i)response.format|json.(schema|object)|grammar", complaint)
        if about_format and prompt.tools and self._formats:
            del self._formats[0]
            return True
        return super().adapt(complaint, prompt)


class ActionDraft(Draft):
    """Collects the JSON, and shows only the characters of a final answer as they arrive."""

    def __init__(self, tools: tuple[ToolSpec, ...], typed: bool = False) -> None:
        """A model that was asked for a `typed` answer may give that JSON with nothing around it."""
        super().__init__()
        self._typed = typed
        self._tools = {tool.name: tool for tool in tools}
        self._raw: list[str] = []
        self._unread: str | None = None
        """Once the answer's string has opened: the part of it that is not shown yet."""

    def add_text(self, text: str) -> None:
        self.received += 1
        self._raw.append(text)
        if self._unread is not None:
            self._read_answer(self._unread + text)
        elif len(self._raw) < OPENING_PIECES:
            opening = ANSWER.match(raw := "".join(self._raw))
            if opening and opening[1] == FINAL:
                self._read_answer(raw[opening.end() :])

    def _read_answer(self, text: str) -> None:
        whole = WHOLE_CHARACTERS.match(text)
        end = whole.end() if whole else 0
        answer = _lenient.decode(f'"{text[:end]}"')
        if "\ud800" <= answer[-1:] <= "\udbff":  # the first half of a pair waits for the second
            answer, end = answer[:-1], end - len(r"\ud800")
        self.show(well_formed(answer))
        # What is left is half an escape, or starts with the closing quote.
        self._unread = text[end : end + len(r"\ud800\udc00")]

    def close(self) -> AssistantMessage:
        self.check_finish()
        raw = "".join(self._raw)
        action = _first_object(raw)
        name = action.get("action")
        if name == FINAL and "answer" in action:
            if self._unread is None:
                answer = action["answer"]
                text = answer if isinstance(answer, str) else dump(answer)
                self.show(well_formed(text))
        elif isinstance(name, str) and name != FINAL:
            arguments = _arguments(self._tools.get(name), action.get("input"))
            self.add_arguments(self.open_call(None, "", well_formed(name)), dump(arguments))
        elif self.finish == "length":
            if (start := ACTION.match(raw)) and start[1] != FINAL:
                self.open_call(None, "", start[1]).pieces.append(raw[start.end() :])
        elif self._typed and action and name is None:
            self.show(dump(action))
        elif raw.strip():
            raise BadReply(
                tr("The model's reply was not a JSON action; try again, or use a larger model."),
                FORMAT,
            )
        return super().close()


def _first_object(text: str) -> Json:
    """Whatever surrounds it, such as a code fence, is ignored."""
    try:
        found: Json = _lenient.raw_decode(text, text.index("{"))[0]
    except (ValueError, RecursionError):
        return {}
    return found


def _arguments(tool: ToolSpec | None, given: object) -> object:
    """`input` is an object, or the bare value of a tool's only required parameter."""
    if tool is None:
        return given if isinstance(given, dict) else {}
    properties = tool.parameters.get("properties", {})
    required = tool.parameters.get("required", [])
    if given is None or not (properties or tool.parameters.get("additionalProperties")):
        return {}
    if not isinstance(given, dict):
        if len(required) == 1:
            return {required[0]: given}
        return given if required else {}
    if len(required) == 1 and properties.keys().isdisjoint(given):
        only = properties.get(required[0], {})
        if isinstance(only, dict) and (only.get("type") == "object" or "$ref" in only):
            return {required[0]: given}
    return given
