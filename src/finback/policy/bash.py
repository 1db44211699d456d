"""Reads a bash line into the simple commands that it would run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from finback.policy.heredocs import Heredoc, parse_without_heredocs
from finback.policy.syntax import Move, Script, Step, Word
from finback.policy.words import TEMPORARY, expand, text_of
from finback.policy.wrappers import SHELLS, inline_script, unwrap

if TYPE_CHECKING:
    from tree_sitter import Node

_UNKNOWN = Word("", exact=False)
_OWN_SHELL = {"subshell", "command_substitution", "process_substitution"}
_CHAINS = {"list", "pipeline", "redirected_statement"}
_MAY_NOT_RUN = {"if_statement", "case_statement", "while_statement", "c_style_for_statement"}
_MAX_UNROLLED = 200
# Places at which the grammar and bash end a word differently.
_MISREAD = re.compile(
    rb"""[\0\r\v\f]              # a control character
    | \S\\\n\S                   # a word continued on the next line
    | \n[ \t]*\\\n               # a line with only a backslash
    | (^|[\s\]{}])\\[ \t]        # a word that starts with an escaped space
    | [\[\]{}]\#.*[`$;&|>]       # what looks like a comment after a bracket
    """,
    re.VERBOSE,
)
_SET_ANY_VARIABLE = {"source", ".", "eval", "mapfile", "getopts"}


def parse_bash(line: str, home: str) -> Script:
    reader = _Reader({"HOME": Word(home), "PWD": Word("."), "TMPDIR": TEMPORARY})
    root = reader.read(line)
    for start, end in _joints(root):
        if not any(heredoc.start < end < heredoc.end for heredoc in reader.heredocs):
            reader.script.joints.append((start, end))
    return reader.script


class _Reader:
    """Walks the tree in the order of execution, following folders and simple variables."""

    def __init__(self, variables: dict[str, Word], moves: tuple[Move, ...] = ()) -> None:
        self.script = Script([])
        self.variables = variables
        self.moves = moves
        self.heredocs: list[Heredoc] = []

    def read(self, line: str) -> Node:
        root, source, self.heredocs = parse_without_heredocs(line.encode(errors="replace"))
        if root.has_error or _MISREAD.search(source):
            self.script.parsed = False
        for heredoc in self.heredocs:
            self.script.parsed &= heredoc.clear
            for command in heredoc.commands:
                self._nested(Word(command), self.moves)
        self._visit(root)
        return root

    def _visit(self, node: Node) -> None:
        kind = node.type
        if kind in ("command", "declaration_command", "unset_command"):
            self._command(node, [])
        elif kind in _CHAINS:
            self._chain(_links(node))
        elif kind == "variable_assignment":
            self._assign(node)
        elif kind == "for_statement":
            self._loop(node)
        elif kind == "file_redirect":
            self._command(None, [node])
        elif kind == "function_definition" or kind in _MAY_NOT_RUN:
            if kind != "if_statement":
                self.script.sets_state = True
            before = self.moves, dict(self.variables)
            self._children(node)
            self._doubt(*before)
        elif kind in _OWN_SHELL:
            # Within backticks, a backslash follows rules that the grammar does not know.
            if re.match(r"\s*`.*\\", text_of(node), re.DOTALL):
                self.script.parsed = False
            before = self.moves, dict(self.variables)
            self._children(node)
            self.moves, self.variables = before
        else:
            self.script.sets_state |= kind in ("&", "((", "arithmetic_expansion", "subscript")
            self.script.parsed &= not _hides_code(node)
            self._children(node)

    def _children(self, node: Node) -> None:
        for child in node.children:
            self._visit(child)

    def _doubt(self, moves: tuple[Move, ...], variables: dict[str, Word]) -> None:
        """What was done since then may not have happened."""
        self.moves = moves + tuple(Move(m.to, False) for m in self.moves[len(moves) :])
        self.variables = {k: v for k, v in self.variables.items() if variables.get(k) == v}

    def _chain(self, links: list[_Link]) -> None:
        """Only the first link surely runs, and each in a pipeline has a shell of its own."""
        after_first = None
        for link, following in zip(links, [*links[1:], None], strict=True):
            if after_first and link.operator == "||":
                self._doubt(*after_first)
            before = self.moves, dict(self.variables)
            if link.node is None or link.node.type == "command":
                self._command(link.node, link.redirects)
            else:
                if link.redirects:
                    self._command(None, link.redirects)
                self._visit(link.node)
            if any(each and each.operator in ("|", "|&") for each in (link, following)):
                self.moves, self.variables = before
            elif link.operator == "||":
                self._doubt(*before)
            after_first = after_first or (self.moves, dict(self.variables))
        if after_first:
            self._doubt(*after_first)

    def _assign(self, node: Node) -> None:
        self._children(node)
        name, value = text_of(node).partition("=")[0], node.child_by_field_name("value")
        values = expand(value, self.variables) if value and name.isidentifier() else []
        self.variables[re.split(r"\W", name)[0]] = values[0] if len(values) == 1 else _UNKNOWN
        self.script.sets_state = True
        if not text_of(node.parent or node).startswith("export "):
            is_array = value is not None and value.type == "array"
            self.script.locals.append(f"{name}[]" if is_array else name.removesuffix("+"))
        self._note_setting(name, text_of(node))

    def _note_setting(self, name: str, source: str) -> None:
        """A variable in capitals, such as PATH, may change what later commands do."""
        if not name.islower():
            self.script.sets_state = True
            self.script.steps.append(Step(variables=(Word(source),), moves=self.moves))

    def _loop(self, node: Node) -> None:
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if not (variable and body):
            return self._children(node)
        values = self._words(node.children_by_field_name("value"))
        if not values or len(values) + len(self.script.steps) > _MAX_UNROLLED:
            values = [_UNKNOWN]
        self._note_setting(text_of(variable), text_of(variable))
        before = self.moves, dict(self.variables)
        for value in values:
            self.variables[text_of(variable)] = value
            self._visit(body)
        return self._doubt(*before)

    def _command(self, node: Node | None, redirects: list[Node]) -> None:
        children = node.children if node else []
        redirects = [c for c in children if c.type.endswith("_redirect")] + redirects
        parts = [c for c in children if not c.type.endswith("_redirect")]
        reads, writes, strays = self._targets(redirects)
        if node and node.type != "command":
            self._children(node)
            self.script.sets_state = True
            words, variables = [Word(text_of(part)) for part in parts], []
        else:
            assigned = [part for part in parts if part.type == "variable_assignment"]
            self._words([value for part in assigned for value in part.named_children[1:]])
            variables = [Word(text_of(part)) for part in assigned]
            words = self._words([part for part in parts if part not in assigned] + strays)
            if strays and not node:  # words after a redirect that belongs to no command
                self.script.parsed = False
        step = Step(
            words=tuple(words),
            variables=tuple(variables),
            reads=tuple(reads),
            writes=tuple(writes),
            moves=self.moves,
        )
        for inner in unwrap(step):
            self._run(inner, redirects)

    def _run(self, step: Step, redirects: list[Node]) -> None:
        code = inline_script(step) or self._piped_script(step, redirects)
        if code:
            plain = all(re.fullmatch("-[ceux]+", option) for option in step.arguments[:-1])
            self.script.steps.append(replace(step, wraps=plain and step.is_on_path))
            same_shell = step.program not in SHELLS
            self.script.sets_state |= same_shell
            self._nested(code, step.moves, shares_variables=same_shell)
        else:
            self.script.steps.append(step)
        self._follow(step)

    def _piped_script(self, step: Step, redirects: list[Node]) -> Word | None:
        """What a shell that was given no file reads from its input."""
        if step.program not in SHELLS or step.operands():
            return None
        fed = [heredoc.body for heredoc in self.heredocs if _inside(heredoc.start, redirects)]
        return Word(fed[-1], exact="$" not in fed[-1]) if fed else _UNKNOWN

    def _follow(self, step: Step) -> None:
        """Keep up with what the step does to the folder and to variables."""
        if step.program in ("cd", "pushd", "popd"):
            home = self.variables.get("HOME") if step.text == "cd" else None
            target = next(iter(step.operands()), home)
            self.moves += (Move(target or _UNKNOWN),)
            self.variables.pop("PWD", None)
        elif step.program in ("read", "unset"):
            named = [name for name in step.arguments if name.isidentifier()]
            self.variables = {k: v for k, v in self.variables.items() if k not in named}
            self.script.locals += named
        elif step.program in _SET_ANY_VARIABLE:
            self.variables = {}

    def _nested(self, code: Word, moves: tuple[Move, ...], shares_variables: bool = True) -> None:
        known = {k: v for k, v in self.variables.items() if shares_variables or k == "HOME"}
        reader = _Reader(known, moves)
        reader.read(code.text)
        self.script.steps += reader.script.steps
        self.script.parsed &= reader.script.parsed and code.exact
        self.script.sets_state |= reader.script.sets_state

    def _words(self, nodes: list[Node]) -> list[Word]:
        for node in nodes:
            self._visit(node)
        return [word for node in nodes for word in expand(node, self.variables)]

    def _targets(self, redirects: list[Node]) -> tuple[list[Word], list[Word], list[Node]]:
        """Files read, files written, and arguments that stand after a redirect."""
        reads: list[Word] = []
        writes: list[Word] = []
        strays: list[Node] = []
        for redirect in redirects:
            targets = redirect.children_by_field_name("destination")
            if not targets:
                self._children(redirect)
                continue
            strays += targets[1:]
            operator = next((c.type for c in redirect.children if not c.is_named), ">")
            for word in self._words(targets[:1]):
                merges_streams = operator.endswith("&") and word.text.isdigit()
                if word.text != "/dev/null" and not merges_streams:
                    (writes if ">" in operator else reads).append(word)
        return reads, writes, strays


class _Link(Struct):
    operator: str
    position: int
    """Of the operator, which comes before the command."""
    node: Node | None
    redirects: list[Node]


def _links(chain: Node) -> list[_Link]:
    """The commands in the order written. The grammar nests `a && b > f | c` otherwise than bash."""
    links, pending = [_Link("", 0, None, [])], [chain]
    while pending:
        node = pending.pop()
        if node.type in _CHAINS:
            pending += reversed(node.children)
        elif node.type in ("&&", "||", "|", "|&"):
            links.append(_Link(node.type, node.start_byte, None, []))
        elif node.type.endswith("_redirect") or links[-1].node:
            links[-1].redirects.append(node)
        elif node.type != "comment":
            links[-1].node = node
    return links


def _hides_code(node: Node) -> bool:
    """Text that the grammar takes for a plain word, though bash would run or evaluate it."""
    if node.type in ("word", "regex", "extglob_pattern"):
        return bool(re.search(r"[\n`<>;&]|\$\(", _unescaped(node)))
    if node.type in ("string_content", "variable_name", "special_variable_name"):
        return bool(re.search(r"`|\$\(", _unescaped(node)))
    if node.type == "simple_expansion":
        return not re.fullmatch(r"\s*\$(\w+|[-@*#?$!])", text_of(node))
    if node.type == "expansion":  # ${!name}, ${name:=value} and ${name@P}
        return bool(re.search(r"^\s*\$\{(!|\w+:?=)|@P|`", text_of(node)))
    if node.type == "test_command":  # a redirect, or a subscript, which is evaluated
        return bool(re.search(r">|\w\[", text_of(node)))
    return node.type == "heredoc_start"


def _unescaped(leaf: Node) -> str:
    return "" if leaf.child_count else re.sub(r"\\.", "", text_of(leaf))


def _inside(position: int, nodes: list[Node]) -> bool:
    return any(node.start_byte <= position < node.end_byte for node in nodes)


def _joints(root: Node) -> Iterator[tuple[int, int]]:
    statements = [child for child in root.named_children if child.type != "comment"]
    for index, node in enumerate(statements):
        if index:
            yield node.start_byte, node.start_byte
        for link in _links(node):
            if link.operator in ("&&", "||"):
                yield link.position, link.position + 2
