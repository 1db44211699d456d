"""Where finback keeps its own files, and where users keep their credentials."""

from __future__ import annotations

import os
from pathlib import Path

_STORES = (
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".netrc", ".git-credentials", ".pypirc",
    ".pgpass", ".password-store", ".vault-token", ".docker/config.json", ".config/gcloud",
    ".config/gh", ".config/git/credentials", ".cargo/credentials.toml", ".local/share/keyrings",
    ".claude/.credentials.json", ".codex/auth.json", "Library/Keychains",
)  # fmt: skip


def _place(kind: str) -> Path:
    if home := os.environ.get("FINBACK_HOME"):
        return Path(os.path.expanduser(home)).resolve() / ("cache" if kind == "cache" else "")
    import platformdirs

    return Path(getattr(platformdirs, f"user_{kind}_dir")("finback", appauthor=False)).resolve()


def config_dir() -> Path:
    """Settings, the saved key, the user's own task files and notes."""
    return _place("config")


def data_dir() -> Path:
    """Conversations, snapshots, trust and remembered answers."""
    return _place("data")


def cache_dir() -> Path:
    """What can be deleted at any time, such as the sandbox's package caches."""
    return _place("cache")


def key_file() -> Path:
    return config_dir() / "credentials.env"


def credential_stores() -> list[Path]:
    """Files and folders that no tool may read without approval. Not all of them exist."""
    return [key_file(), *map(Path.home().joinpath, _STORES)]
