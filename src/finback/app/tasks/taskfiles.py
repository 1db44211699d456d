"""The one loader for task files: commands, skills and subagent definitions are all of this kind."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import msgspec
from msgspec import Meta, Struct

from finback.agent.limits import Limits
from finback.app.settings import Positive
from finback.app.tasks import frontmatter
from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.model import Effort
from finback.host.text import read_text
from finback.policy.modes import Mode, parse_mode
from finback.policy.rules import RuleSource, parse_rule, split_rules

MAX_BYTES = 2**20
MAX_DESCRIPTION = 1024


class TaskFile(Struct, frozen=True, kw_only=True):
    path: Path
    text: str
    """The whole file, which is what trust is given to."""
    in_project: bool = False
    unsupported: tuple[str, ...] = ()

    name: str
    description: str
    body: str
    when_to_use: str = ""
    argument_hint: str = ""
    arguments: tuple[str, ...] = ()
    """Names for the arguments, in order."""
    user_invocable: bool = True
    disable_model_invocation: bool = False
    context: str = ""
    """With "fork", the task does not see the conversation so far."""

    tools: tuple[str, ...] | None = None
    """Only these may be used. None is all of them."""
    allowed_tools: tuple[str, ...] = ()
    """These need no approval."""
    disallowed_tools: tuple[str, ...] = ()
    mode: Mode | None = None

    until: str | None = None
    max_turns: Annotated[int, Meta(gt=0)] | None = None
    timeout: Positive | None = None
    max_budget_usd: Positive | None = None
    model: str | None = None
    effort: Effort | None = None

    def offers(self, tool: str) -> bool:
        def named(texts: tuple[str, ...], whole: bool) -> bool:
            rules = (parse_rule(text, "deny", "", self.path) for text in texts)
            return any(rule.names(tool) and not (whole and rule.specifier) for rule in rules)

        listed = self.tools is None or named(self.tools, whole=False)
        return listed and not named(self.disallowed_tools, whole=True)

    def rules(self, base: Path, trusted: bool = False) -> RuleSource:
        allow = self.allowed_tools if trusted or not self.in_project else ()
        return RuleSource(str(self.path), base, allow=allow, deny=self.disallowed_tools)

    def model_options(self) -> dict[str, Any]:
        """Those that it changes."""
        return {name: value for name in ("model", "effort") if (value := getattr(self, name))}

    def limits(self, default: Limits) -> Limits:
        return Limits(
            self.max_turns or default.max_steps,
            self.timeout or default.timeout,
            self.max_budget_usd or default.max_budget_usd,
        )


def _spelling(key: str) -> str:
    """`max-turns`, `max_turns` and `maxTurns` are one key."""
    return re.sub(r"[-_ ]", "", key).lower()


_NOT_KEYS = ("path", "text", "in_project", "unsupported", "body")
_FIELDS = {_spelling(name): name for name in TaskFile.__struct_fields__ if name not in _NOT_KEYS}
_FIELDS |= {"permissionmode": "mode", "maxsteps": "max_turns"}
_TYPES = get_type_hints(TaskFile, include_extras=True)
_LABELS = {"license", "compatibility", "metadata", "color", "version", "author", "tags", "category"}
"""They describe a file and ask for nothing, so passing over them needs no warning."""
_OTHERS_MODELS = r"(?i)inherit|default|sonnet|opus|haiku|fable|claude|gpt-"
_EFFORTS = {"medium": "high", "xhigh": "max"}


def read_task(path: Path, name: str = "", in_project: bool = False) -> TaskFile:
    """`name` is for a file that gives none. Any fault is a `ConfigError` with its line."""
    text = read_text(path, MAX_BYTES)
    entries, body = frontmatter.split(text, path)
    values: dict[str, Any] = {}
    for key, entry in entries.items():
        _refuse_indented_keys(entry, path)
        if not (field := _FIELDS.get(_spelling(key))):
            continue
        if (written := entry.value(path)) is None:
            continue
        try:
            values[field] = _converted(field, entry.head or written, written, path)
        except (msgspec.ValidationError, ConfigError) as error:
            raise frontmatter.fault(path, entry.line, f"{key}: {error}") from None
    values.setdefault("name", name or (path.parent.name if path.name == "SKILL.md" else path.stem))
    description = values.pop("description", "") or body.partition("\n\n")[0].lstrip("# ")[:200]
    return TaskFile(
        path=path,
        text=text,
        in_project=in_project,
        unsupported=tuple(key for key in entries if _spelling(key) not in {*_FIELDS, *_LABELS}),
        description=" ".join(description.split())[:MAX_DESCRIPTION],
        body=body,
        **values,
    )


def _refuse_indented_keys(entry: frontmatter.Entry, path: Path) -> None:
    """Taken as more of the line above, a check or a limit would be lost without a word."""
    for number, line in enumerate(entry.more, entry.line + 1):
        found = re.match(r"\s+([a-z][\w-]*):", line)
        if found and _spelling(found[1]) in _FIELDS and entry.head[:1] not in "|>[{#":
            raise frontmatter.fault(path, number, tr("{key} must not be indented", key=found[1]))


def _converted(field: str, head: Any, value: Any, path: Path) -> Any:
    if field in ("tools", "allowed_tools", "disallowed_tools", "arguments"):
        items = msgspec.convert([value] if isinstance(value, str) else value, list[str])
        names = tuple(name for item in items for name in split_rules(item))
        for name in names:
            parse_rule(name, "deny", path.name, path)
        return names
    if not isinstance(value, str) and isinstance(head, str) and head[0] in "[{":
        value = head  # `[file]` as a hint and `[ -f done ]` as a check are not lists
    elif field == "argument_hint" and isinstance(value, list):
        value = " ".join(map(str, value))
    text = msgspec.convert(value, str).strip()
    match field:
        case "mode":
            return parse_mode(text)
        case "model":
            return None if re.match(_OTHERS_MODELS, text) else text
        case "effort":
            text = _EFFORTS.get(text.lower(), text.lower())
        case "user_invocable" | "disable_model_invocation":
            text = {"yes": "true", "no": "false"}.get(text.lower(), text)
        case "name" | "description" | "when_to_use" | "argument_hint":
            return " ".join(text.split())
    return msgspec.convert(text, _TYPES[field], strict=False)


def unsupported_in(*tasks: TaskFile) -> str:
    """One sentence, however many files there are."""
    paths = [str(task.path) for task in tasks if task.unsupported]
    if len(paths) > 3:
        paths[3:] = ["…"]
    names = ", ".join(dict.fromkeys(key for task in tasks for key in task.unsupported))
    return names and tr("Not supported, in {path}: {names}", path=", ".join(paths), names=names)
