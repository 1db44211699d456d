"""The commands and their flags."""

from __future__ import annotations

import argparse
import os
from typing import Any, NoReturn

from finback import __version__
from finback.core.language import tr


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, epilog: str | None = None) -> None:
        def formatter(prog: str) -> argparse.HelpFormatter:
            return argparse.RawDescriptionHelpFormatter(prog, max_help_position=30, width=96)

        _translate_argparse()
        super().__init__(
            prog, None, description, epilog, formatter_class=formatter, allow_abbrev=False
        )

    def switch(self, names: str, help: str, **more: Any) -> None:
        self.add_argument(*names.split(), action="store_true", help=help, **more)

    def value(self, names: str, metavar: str, help: str | None, **more: Any) -> None:
        self.add_argument(*names.split(), metavar=metavar, help=help, **more)

    def error(self, message: str) -> NoReturn:
        line = tr("{prog}: {message} (see {prog} --help)", prog=self.prog, message=message)
        self.exit(2, line + "\n")


def _translate_argparse() -> None:
    """It looks its sentences up with `gettext`, and Python ships no Chinese for them."""
    sentences = {
        "usage: ": tr("usage: "),
        "positional arguments": tr("arguments"),
        "options": tr("options"),
        "show this help message and exit": tr("show this help"),
        "unrecognized arguments: %s": tr("unknown arguments: %s"),
        "the following arguments are required: %s": tr("missing: %s"),
        "argument %(argument_name)s: %(message)s": "%(argument_name)s: %(message)s",
        "expected one argument": tr("needs a value"),
        "expected at least one argument": tr("needs a value"),
        "invalid %(type)s value: %(value)r": tr("%(value)r is not a valid number"),
        "invalid choice: %(value)r (choose from %(choices)s)": tr(
            "%(value)r is not one of %(choices)s"
        ),
    }
    vars(argparse)["_"] = lambda sentence: sentences.get(sentence, sentence)


def _text(argument: str) -> str:
    """`"$(cat task.txt)"` brings the file's bytes, which need not be in the locale's encoding."""
    if not any("\udc80" <= character <= "\udcff" for character in argument):
        return argument
    from finback.host.text import decode

    return decode(os.fsencode(argument))


def _commands() -> dict[str, str]:
    return {
        "run": tr("run a task file, a custom command or a skill"),
        "review": tr("review the working diff, a git ref or a folder"),
        "research": tr("search the web and save a report with its sources"),
        "undo": tr("take back the file changes of the last turn"),
        "redo": tr("bring back what was undone"),
        "diff": tr("show the file changes of the last turn"),
        "history": tr("list or search conversations"),
        "trace": tr("show a conversation's steps, tokens and cost"),
        "batch": tr("run many tasks, here or on a Dask cluster"),
        "doctor": tr("check the key, the server, the sandbox and the settings"),
        "acp": tr("serve an editor over the Agent Client Protocol"),
    }


def main_parser() -> Parser:
    commands = "\n".join(f"  {name:10}{text}" for name, text in _commands().items())
    parser = Parser("finback", tr("A coding agent for DeepSeek."), f"{tr('commands')}:\n{commands}")
    parser.usage = "finback [OPTIONS] [PROMPT]\n       finback COMMAND ..."
    parser.value("words", "PROMPT", tr("what to do"), nargs="*", type=_text)
    parser.switch("-p --print", tr("answer once and exit; piped input is attached"))
    version = f"finback {__version__}"
    parser.add_argument(
        "-v", "--version", action="version", version=version, help=tr("show the version")
    )
    _add_run_flags(parser)
    return parser


def command_parser(command: str) -> Parser:
    parser = Parser(f"finback {command}", _commands()[command])
    switch, value = parser.switch, parser.value
    match command:
        case "run" | "review" | "research":
            what = {"run": "TASK", "review": "REF_OR_PATH", "research": "TOPIC"}[command]
            value("words", what, None, nargs="*" if command == "review" else "+")
            switch("-p --print", argparse.SUPPRESS)
            _add_run_flags(parser)
        case "undo" | "redo" | "diff":
            value("paths", "PATH[:HUNK]", tr("only these files or hunks"), nargs="*")
            value("--turn", "N", tr("an earlier turn instead of the last"))
            if command != "diff":
                switch("-y --yes", tr("do not ask first"))
        case "history":
            value("words", "WORD", tr("find conversations that hold all of these"), nargs="*")
            switch("--all", tr("in every folder, not only this one"))
        case "trace":
            value("id", "ID", tr("default: the latest conversation here"), nargs="?")
            value("--html", "FILE", tr("write a page with a timeline and charts"))
            value("--atif", "FILE", tr("write a trajectory in Harbor's format"))
        case "batch":
            value("file", "FILE", tr("JSON Lines, one task a line"))
            value("--out", "FOLDER", tr("where results go; a second run resumes there"))
            value("--jobs", "N", tr("tasks at once"), type=int, default=8)
            repeat = tr("run each task N times and report the pass rate")
            value("--repeat", "N", repeat, type=int, default=1)
            value("--cluster", "ADDRESS", tr("a Dask scheduler"))
            switch("--off-peak", tr("start tasks only at off-peak prices"))
            _add_agent_flags(parser)
        case _:
            _add_agent_flags(parser)
    # Left to itself, argparse cuts off as many characters as the English prefix has.
    parser.usage = parser.format_usage().removeprefix(tr("usage: ")).replace("%", "%%")
    return parser


def _add_run_flags(parser: Parser) -> None:
    switch, value = parser.switch, parser.value
    switch("-c --continue", tr("continue the latest conversation here"), dest="latest")
    value("-r --resume", "ID", tr("resume a conversation, or pick one"), nargs="?", const="")
    switch("--fork-session", tr("with -c or -r: go on in a copy"))
    formats = ("text", "json", "stream-json")
    value("--output-format", "FORMAT", ", ".join(formats), choices=formats, default="text")
    switch("--include-partial-messages", tr("add text as it streams to stream-json"))
    value("--json-schema", "SCHEMA", tr("the answer must fit this JSON Schema (text or file)"))
    switch("--verbose", tr("show each call on stderr"))
    attempts = tr("with --until: try N times at once, and keep one that passes")
    value("--attempts", "N", attempts, type=int)
    _add_agent_flags(parser)


def _add_agent_flags(parser: Parser) -> None:
    switch, value = parser.switch, parser.value
    value("--model", "MODEL", tr("default: deepseek-flash"), type=_text)
    efforts = ("none", "low", "high", "max")
    value("--effort", "LEVEL", tr("none, low, high (default) or max"), choices=efforts)
    protocols = tr("chat (default), messages, or json for models without tool calling")
    value("--protocol", "NAME", protocols, choices=("chat", "messages", "json"))

    value("--until", "COMMAND", tr("done means that this command exits 0"))
    value("--max-turns", "N", tr("stop after N steps"), type=int)
    value("--timeout", "SECONDS", tr("stop after this long"), type=float)
    value("--max-budget-usd", "USD", tr("stop after spending this much"), type=float)

    modes = tr("plan, manual, acceptEdits, auto (default) or bypassPermissions")
    value("--permission-mode", "MODE", modes)
    parser.add_argument(
        "--dangerously-skip-permissions",
        dest="permission_mode",
        action="store_const",
        const="bypassPermissions",
        help=argparse.SUPPRESS,
    )
    many = {"action": "extend", "nargs": "+", "default": []}
    allow = tr("allow without asking, such as 'Bash(git *)'")
    value("--allowed-tools --allowedTools", "RULE", allow, **many)
    value("--disallowed-tools --disallowedTools", "RULE", tr("never allow"), **many)
    value("--tools", "A,B", tr("offer exactly these tools"))
    value("--add-dir", "FOLDER", tr("another folder to work in"), dest="add_dirs", action="append")
    value("--sandbox", "LEVEL", tr("auto (default), bubblewrap, landlock, seatbelt or none"))
    switch("--trust", tr("trust this project's settings, hooks and servers for this run"))

    value(
        "--mcp-config", "FILE", tr("more MCP servers (file or JSON)"), action="append", default=[]
    )
    value("--system-prompt", "TEXT", tr("replace the system prompt"), type=_text)
    value("--append-system-prompt", "TEXT", tr("add to the system prompt"), type=_text)
