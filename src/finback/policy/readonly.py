"""Commands that provably change nothing. What is not listed here is taken to change something."""

from __future__ import annotations

import re

from finback.host.shell_state import loads_code
from finback.policy.git import read_git
from finback.policy.syntax import Step, Word, has_option, names

TEXT_ONLY = names(
    """echo printf true false : sleep seq pwd whoami id uname nproc basename dirname tr expr which
    type command write-output write-host get-location get-date start-sleep select-object
    sort-object where-object measure-object group-object format-table format-list out-string
    out-null convertto-json convertfrom-json split-path join-path get-command
    foreach-object"""
)
"""Their arguments are not files."""
MOVES = frozenset({"cd", "pushd", "popd", "set-location", "push-location", "pop-location"})
_ALWAYS = names(
    """ls cat head tail wc grep egrep fgrep cut paste nl tac rev od hexdump strings stat du df
    realpath readlink diff cmp comm column fold expand md5sum sha1sum sha256sum sha512sum cksum jq
    get-childitem get-content get-item test-path resolve-path select-string get-filehash
    compare-object"""
)
# Options, as letters and as long names, with which an otherwise harmless program writes or runs.
_UNLESS = {
    "sort": ("oT", "output", "compress-program", "temporary-directory"),
    "rg": ("z", "pre", "hostname-bin", "search-zip"),
    "fd": ("xXl", "exec", "exec-batch", "list-details"),
    "tree": ("oR",),
    "file": ("Cz", "compile"),
    "base64": ("o", "output"),
}
_VERSIONED = re.compile(r"python[\d.]*|node|npm|cargo|rustc|uv|pip3?|java|gcc|make|ruby")
_SETS_A_VARIABLE = re.compile(r"(?i)-(outv|ov|pv|pipel|\w+var)|\$.?>")
"""PowerShell's -OutVariable and its kin, and a redirect that was read as an argument."""
_ADDRESS = r"(?:\d+|\$|/(?:[^/\\\[\n]|\\.)*/)"
# A sed script of only print, delete, quit and substitute commands, none with a `w` or `e` flag.
_SED_PRINTS = re.compile(
    rf"(?:\s*(?:{_ADDRESS}(?:,(?:{_ADDRESS}|\+\d+))?)?"
    r"(?:[pdq=]|s/(?:[^/\\\[\n]|\\.)*/(?:[^/\\\n]|\\.)*/[gpI\d]*)\s*(?:;|$))+"
)
_HARMLESS_VARIABLE = re.compile(
    r"(LANG|LC_\w+|TZ|CI|TERM|COLUMNS|NO_COLOR|FORCE_COLOR|NODE_ENV|RUST_(LOG|BACKTRACE)"
    r"|PYTHON(UNBUFFERED|DONTWRITEBYTECODE|UTF8|IOENCODING)|GIT_(AUTHOR|COMMITTER)_\w+)=.*"
    r"|(GIT_)?PAGER=(cat)?|GIT_EDITOR=true"
)


def has_plain_environment(step: Step) -> bool:
    """No variable in front of it, such as PATH, could make it another program."""
    return all(_HARMLESS_VARIABLE.fullmatch(variable.text) for variable in step.variables)


def steers_git(variable: Word) -> bool:
    """It could make git run another program, or work on another repository."""
    name = re.split(r"\W", variable.text)[0]
    steers = loads_code(name) or name == "PATH" or name.startswith(("GIT_", "XDG_"))
    return steers and not _HARMLESS_VARIABLE.fullmatch(variable.text)


def only_reads(step: Step) -> bool:
    """About the program alone: its redirects are judged apart."""
    if not has_plain_environment(step):
        return False
    if not step.words or step.wraps:
        return True
    program, arguments = step.program, step.arguments
    if not step.is_on_path:
        return False
    if "-" in program and any(map(_SETS_A_VARIABLE.match, arguments)):
        return False
    if program == "foreach-object":  # given a name, it calls that method
        return all(word.source.startswith("{") for word in step.words[1:])
    if program == "printf":
        return all(word.exact and word.text[:2] != "-v" for word in step.words[1:2])
    if program == "command":
        return arguments[:1] in (["-v"], ["-V"])
    if program in _ALWAYS or program in TEXT_ONLY:
        return True
    # From here on options matter, so no argument may turn into one.
    if any(not w.exact or re.match(r"[*?\[-]", w.pattern or "") for w in step.words[1:]):
        return False
    return _has_reading_options(step)


def _has_reading_options(step: Step) -> bool:
    if git := read_git(step):
        return git.kind == "reads"
    arguments, operands = step.arguments, step.operands()
    match step.program:
        case "find":  # what -exec runs is a step of its own
            return not any(re.match(r"-(delete|fprint|fls)", a) for a in arguments)
        case "sed":
            options_ok = all(re.fullmatch(r"-[nEr]+|[^-].*", a, re.DOTALL) for a in arguments)
            return options_ok and bool(operands and _SED_PRINTS.fullmatch(operands[0].text))
        case "awk":
            risky = r"^-[^Fv]|[>|@]|system|getline|ARGV"
            return not any(re.search(risky, argument) for argument in arguments)
        case "uniq" | "xxd":  # a second file is their output
            files = len(operands) + arguments.count("-")
            return files <= 1 and not any(word.pattern for word in operands)
        case "date":
            formats = all(re.fullmatch(r"\+.*|-[uRI]\w*", a) for a in arguments)
            return formats and not has_option(arguments, "s")
        case "test":
            return not any("[" in argument for argument in arguments)
        case program if program in _UNLESS:
            return not has_option(arguments, *_UNLESS[program])
    return arguments == ["--version"] and bool(_VERSIONED.fullmatch(step.program))
