"""How bash and PowerShell are started, given a line, and asked what the line changed.

Each line gets a fresh shell, which waits for a script on its input. As it exits it writes its
folder, variables and functions to a file, and the next script begins by restoring them.
"""

from __future__ import annotations

import os
import re
import shlex
import sys
from abc import ABC, abstractmethod
from pathlib import Path

from finback.host.programs import find_program
from finback.host.shell_state import State

UNATTENDED = {
    "TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_PAGER": "cat", "MANPAGER": "cat",
    "GH_PAGER": "cat", "AWS_PAGER": "", "SYSTEMD_PAGER": "", "EDITOR": "false", "VISUAL": "false",
    # Git keeps a message that it has prepared, but an interactive rebase fails.
    "GIT_EDITOR": "true", "GIT_SEQUENCE_EDITOR": "false", "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never", "GH_PROMPT_DISABLED": "1", "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive", "PIP_NO_INPUT": "1", "PYTHONUNBUFFERED": "1",
    "POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off",
}  # fmt: skip


class Dialect(ABC):
    name: str
    argv: list[str]

    @abstractmethod
    def script(self, line: str, state: State, root: Path, save_to: Path) -> bytes:
        """What restores `state`, runs the line, and saves the state that it leaves."""

    @abstractmethod
    def variables(self, fields: list[str]) -> dict[str, str]: ...

    def read_state(self, saved: bytes) -> State | None:
        """The folder, the functions, the variables and the word `end`, with NUL between them."""
        fields = os.fsdecode(saved).split("\0")
        if len(fields) < 4 or fields[-1] != "end" or not os.path.isabs(fields[0]):
            return None
        return State(Path(fields[0]), dict(self.variables(fields[2:-1])), fields[1])


def _program(names: list[str], search: list[str]) -> str:
    return next(filter(None, (find_program(name, search=search) for name in names)), names[0])


def _gone(folder: Path, root: Path) -> str:
    return f"Not run: {folder} no longer exists. The shell is now in {root}."


def _escape_for_python(match: re.Match[bytes]) -> bytes:
    """Python knows all of bash's escapes but the one for the escape character."""
    return rb"\033" if match[1] == b"E" else match[0]


class Bash(Dialect):
    name = "bash"
    # All on one line, so that error messages number the lines of the command itself. The state
    # is saved after the line or by the trap, whichever comes first: a line may set its own trap.
    _START = (
        '__finback_save() { local IFS=" "; set +eux; { '
        "builtin printf '%s\\0' \"$PWD\"; unset -f __finback_save; declare -f; "
        "builtin printf '\\0'; export PWD ${!_OLD_VIRTUAL_@}; declare -px; "
        "builtin printf '\\0end'; } >|\"$__finback_file\"; __finback_save() { :; }; }; "
        "IFS= read -r -d '' __finback_setup && IFS= read -r -d '' __finback_line || exit; "
        "exec </dev/null; trap '{ __finback_save; } 2>/dev/null' EXIT; "
        'eval "$__finback_setup"; eval "$__finback_line"; '
        '{ __finback_code=$?; __finback_save; exit "$__finback_code"; } 2>/dev/null'
    )
    _DECLARATION = re.compile(
        r"""^declare -\w+ (\w+)=(?:"([^"\\]*(?:\\.[^"\\]*)*)"|\$'([^'\\]*(?:\\.[^'\\]*)*)')$""",
        re.MULTILINE | re.DOTALL,
    )
    """A name, then its value as "text" or, if it holds control characters, as $'text'."""

    def __init__(self, search: list[str]) -> None:
        self.argv = [_program(["bash"], search), "--norc", "-c", self._START, "bash"]

    def variables(self, fields: list[str]) -> dict[str, str]:
        """Read what `declare -px` printed."""
        found = {}
        for name, quoted, escaped in self._DECLARATION.findall(fields[0]):
            if escaped:
                data = re.sub(rb"\\(.)", _escape_for_python, os.fsencode(escaped))
                found[name] = os.fsdecode(data.decode("unicode_escape").encode("latin-1"))
            else:
                found[name] = re.sub(r"\\(.)", r"\1", quoted) if "\\" in quoted else quoted
        return found

    def script(self, line: str, state: State, root: Path, save_to: Path) -> bytes:
        quote = shlex.quote
        steps = [
            f"__finback_file={quote(str(save_to))}",
            f"cd -- {quote(str(state.cwd))} 2>/dev/null || "
            f"{{ cd -- {quote(str(root))}; __finback_lost={quote(_gone(state.cwd, root))}; }}",
            "unset OLDPWD",
            *(
                f"unset {name}" if value is None else f"export {name}={quote(value)}"
                for name, value in state.variables.items()
            ),
            "export OLDPWD",
            f"shopt -s extglob; eval {quote(state.functions)} 2>/dev/null; shopt -u extglob",
            '[ -z "$__finback_lost" ] || { echo "$__finback_lost"; exit 1; }',
        ]
        setup = "\n".join(steps)
        return os.fsencode(f"{setup}\0{line}\0")


class PowerShell(Dialect):
    """Written for PowerShell 7 and for Windows PowerShell 5.1 alike."""

    name = "pwsh"
    # No double quotes: they do not survive the Windows command line.
    _START = (
        "$ProgressPreference = 'SilentlyContinue'; "
        "$OutputEncoding = [Text.UTF8Encoding]::new($false); "
        "try { [Console]::OutputEncoding = $OutputEncoding } catch {}; "
        "$__known = @(Get-ChildItem function: | ForEach-Object Name); "
        "$__script = [IO.StreamReader]::new([Console]::OpenStandardInput(), $OutputEncoding)"
        ".ReadToEnd(); . ([ScriptBlock]::Create($__script))"
    )
    _RUN = """
$__code = 0
try {
  SETUP
  $global:LASTEXITCODE = 0; $__ok = $true
  $__line = LINE
  $null = [ScriptBlock]::Create($__line)  # so that a syntax error quotes the line alone
  . ([ScriptBlock]::Create($__line + "`n`n`$__ok = `$?"))
  if (-not $__ok) { $__code = if ($LASTEXITCODE) { $LASTEXITCODE } else { 1 } }
} catch {
  $__code, $__error = 1, $_.Exception
  if ($__error.InnerException -is [Management.Automation.ParseException]) {
    $__error = $__error.InnerException
  }
  [Console]::Out.WriteLine($__error.Message)
} finally {
  $__functions = Get-ChildItem function: | Where-Object { $__known -notcontains $_.Name -and
    -not $_.ModuleName } | ForEach-Object { "function global:$($_.Name) {$($_.Definition)}" }
  $__fields = @((Get-Location -PSProvider FileSystem).ProviderPath, ($__functions -join "`n")) +
    @(Get-ChildItem env: | ForEach-Object { "$($_.Name)=$($_.Value)" }) + 'end'
  [IO.File]::WriteAllText(FILE, $__fields -join [char]0)
}
$Host.SetShouldExit($__code)  # `exit` would drop a table that is still being formatted
"""

    def __init__(self, search: list[str]) -> None:
        names = ["pwsh.exe", "powershell.exe"] if sys.platform == "win32" else ["pwsh"]
        options = ["-NoLogo", "-NoProfile", "-NonInteractive", "-ExecutionPolicy", "Bypass"]
        self.argv = [_program(names, search), *options, "-Command", self._START]
        if sys.platform != "win32":  # it will not start without these, and a sandbox is too late
            data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
            config = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
            for folder in (Path(data, "powershell/Modules"), Path(config, "powershell")):
                folder.mkdir(parents=True, exist_ok=True)

    def variables(self, fields: list[str]) -> dict[str, str]:
        pairs = (field.partition("=") for field in fields)
        return {name.upper() if sys.platform == "win32" else name: v for name, _, v in pairs}

    def script(self, line: str, state: State, root: Path, save_to: Path) -> bytes:
        quote = quote_for_powershell
        steps = [
            *(
                f"$env:{n} = {'$null' if v is None else quote(v)}"
                for n, v in state.variables.items()
            ),
            f"try {{ . ([ScriptBlock]::Create({quote(state.functions)})) }} catch {{}}",
            f"try {{ Set-Location -LiteralPath {quote(state.cwd)} -ErrorAction Stop }} catch {{ "
            f"Set-Location -LiteralPath {quote(root)}; throw {quote(_gone(state.cwd, root))} }}",
            "[Environment]::CurrentDirectory = $PWD.ProviderPath",
        ]
        start, rest = self._RUN.replace("FILE", quote(save_to)).split("SETUP", 1)
        return os.fsencode(start + "\n".join(steps) + rest.replace("LINE", quote(line), 1))


def quote_for_powershell(value: object) -> str:
    """PowerShell also ends a string at a curly quote."""
    return "'" + "".join(c * 2 if c in "'‘’‚‛" else c for c in str(value)) + "'"
