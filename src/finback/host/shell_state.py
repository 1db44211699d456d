"""What one line leaves for the next: the folder, exported variables and functions."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import Struct

_SHELLS_OWN = ("_", "PWD", "SHLVL", "FINBACK_PROCESS_.*")
_LOADS_CODE = (
    # The loader and the C library
    "LD_.*", "DYLD_.*", "GCONV_PATH", "OPENSSL_(CONF|ENGINES|MODULES)",
    # Shells
    "BASH_.*", "BASHOPTS", "ENV", "SHELL", "SHELLOPTS", "PS4", "ZDOTDIR", "CDPATH",
    "(?i:PSModulePath|ComSpec|PATHEXT)",
    # Where programs look for their settings and plugins
    "HOME", "USERPROFILE", "(LOCAL)?APPDATA", "XDG_(CONFIG|DATA)_(HOME|DIRS)", "GNUPGHOME",
    ".*_PLUGINS?(_DIR|_PATH)?",
    # Programs that other programs start
    "VISUAL", "(.*_)?(EDITOR|BROWSER|SHELL)", ".*PAGER", ".*_ASKPASS", ".*_(RSH|WRAPPER)",
    "LESS(OPEN|CLOSE)", "CC", "CXX", "MAKE(FILES|FLAGS)", "TAR_OPTIONS",
    "SSH_.*", "GIT_(?!AUTHOR_|COMMITTER_|DIR$|WORK_TREE$|INDEX_FILE$).*",
    # Python
    "PYTHON(?!UNBUFFERED$|IOENCODING$|UTF8$|_VERSION$).+", ".*_PYTHON(_ARGS)?", "PYTEST_ADDOPTS",
    "VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT", "PRE_COMMIT_HOME",
    "(PYENV|RBENV|NVM|ASDF)_(ROOT|DIR|DATA_DIR)",
    # JavaScript
    "(NODE|BUN)_OPTIONS", "NODE_PATH", "COREPACK_HOME", "YARN_(YARN_PATH|RC_FILENAME)",
    "(?i:npm_config_(node_options|script_shell|git|userconfig|globalconfig))",
    # Java and .NET
    "CLASSPATH", "JAVA_HOME", ".*JAVA_(TOOL_)?OPTIONS", "(JAVA|MAVEN|GRADLE|SBT|ANT)_OPTS",
    "GRADLE_USER_HOME", "DOTNET_(ROOT|STARTUP_HOOKS|ADDITIONAL_DEPS)", "CORECLR_.*",
    # Other languages
    "PERL5?(LIB|OPT|DB)", "RUBY(LIB|OPT)", "GEM_(HOME|PATH)", "BUNDLE_(GEMFILE|PATH)", "LUA_.*",
    "PHPRC", "PHP_INI_SCAN_DIR", "R_(PROFILE|ENVIRON|LIBS).*", "TCLLIBPATH",
    "GO(FLAGS|ROOT|ENV)", "RUST(C|DOC|FLAGS)", "RUSTUP_(HOME|TOOLCHAIN)",
    "CARGO_(HOME|BUILD_RUST.*|.*_(RUNNER|LINKER|CREDENTIAL_PROVIDERS?))",
)  # fmt: skip
"""Variables that make a program run other code. Those that pick an account or a server are not
here: without `AWS_PROFILE` or `KUBECONFIG`, a command would act on the wrong one."""
_FUNCTIONS = "()"
"""Stands for all functions among the names of variables."""


def loads_code(name: str) -> bool:
    return _is_among(name, _LOADS_CODE)


def writable_last(folders: Iterable[str], can_write: Callable[[Path], bool]) -> list[str]:
    """A search path in which no program that a command planted hides one of the system's."""
    return sorted(folders, key=lambda f: not os.path.isabs(f) or can_write(Path(f).resolve()))


class State(Struct):
    cwd: Path
    variables: dict[str, str | None] = {}
    """None for one that was unset."""
    functions: str = ""


class Definitions:
    """The variables and functions that differ from those that a shell starts with."""

    def __init__(self) -> None:
        self._variables: dict[str, str | None] = {}
        self._functions = ""
        self._suspect: set[str] = set()
        """Those that come from a line that had less than full trust."""

    def restore(self, cwd: Path, *, privileged: bool) -> State:
        """A `privileged` line gets nothing suspect that could choose which programs run."""
        suspect = self._suspect if privileged else set()
        variables = {
            name: value
            for name, value in self._variables.items()
            if not (name in suspect and loads_code(name))
        }
        if "PATH" in suspect:  # last, so that what only a virtualenv has is still found
            folders = [*os.get_exec_path(), variables["PATH"]]
            variables["PATH"] = os.pathsep.join(filter(None, folders))
        return State(cwd, variables, "" if _FUNCTIONS in suspect else self._functions)

    def keep(self, before: State, after: State, *, trusted: bool) -> None:
        """Only what this line changed is kept, so lines that run together all count."""
        changed = {
            name
            for name, _ in before.variables.items() ^ after.variables.items()
            if before.variables.get(name) != after.variables.get(name)
            and (name.isascii() and name.isidentifier())
            and not _is_among(name, _SHELLS_OWN)
        }
        self._variables |= {name: after.variables.get(name) for name in changed}
        if after.functions != before.functions:
            self._functions = after.functions
            changed.add(_FUNCTIONS)
        self._suspect = self._suspect - changed if trusted else self._suspect | changed


def _is_among(name: str, patterns: tuple[str, ...]) -> bool:
    return bool(re.fullmatch("|".join(patterns), name))
