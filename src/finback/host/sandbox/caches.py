"""Package caches of the sandbox's own. The user's stay read-only, so none can be poisoned."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from finback.host import places

_VARIABLES = {
    "XDG_CACHE_HOME": "xdg", "PIP_CACHE_DIR": "pip", "UV_CACHE_DIR": "uv",
    "UV_TOOL_DIR": "uv-tools", "POETRY_CACHE_DIR": "poetry", "npm_config_cache": "npm",
    "npm_package_config_node_gyp_devdir": "node-gyp", "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-berry", "BUN_INSTALL_CACHE_DIR": "bun", "DENO_DIR": "deno",
    "GOCACHE": "go-build", "GOPATH": "go", "GOMODCACHE": "go/pkg/mod", "CARGO_HOME": "cargo",
    "GRADLE_USER_HOME": "gradle", "NUGET_PACKAGES": "nuget", "COMPOSER_CACHE_DIR": "composer",
    "CCACHE_DIR": "ccache", "MPLCONFIGDIR": "matplotlib",
}  # fmt: skip

# Links from our caches to the user's mirror settings, and to large downloads that are only read.
_BORROWED = {
    "cargo/config.toml": ("CARGO_HOME", ".cargo", "config.toml"),
    "cargo/config": ("CARGO_HOME", ".cargo", "config"),
    "gradle/init.gradle": ("GRADLE_USER_HOME", ".gradle", "init.gradle"),
    "gradle/gradle.properties": ("GRADLE_USER_HOME", ".gradle", "gradle.properties"),
    "xdg/ms-playwright": ("XDG_CACHE_HOME", ".cache", "ms-playwright"),
    "xdg/huggingface": ("XDG_CACHE_HOME", ".cache", "huggingface"),
}


def _folder() -> Path:
    return places.cache_dir() / "packages"


def prepare() -> list[str]:
    """The folder to make writable, or none if it cannot be made."""
    folder = _folder()
    with contextlib.suppress(OSError):
        (folder / "xdg").mkdir(parents=True, exist_ok=True)
    for link, (variable, default, name) in _BORROWED.items():
        if (target := Path(os.environ.get(variable) or Path.home() / default, name)).exists():
            with contextlib.suppress(OSError):
                (folder / link).parent.mkdir(exist_ok=True)
                (folder / link).symlink_to(target)
    return [str(folder)] if folder.is_dir() else []


def variables(network: bool) -> dict[str, str]:
    folder = _folder()
    found = {name: f"{folder}/{place}" for name, place in _VARIABLES.items()}
    if not network:
        # Cargo and Go build from a read-only cache, so the user's serves until ours has content.
        if not os.path.isdir(f"{found['CARGO_HOME']}/registry/cache"):
            del found["CARGO_HOME"]
        if not os.path.isdir(f"{found['GOMODCACHE']}/cache"):
            del found["GOMODCACHE"], found["GOPATH"]
    return found
