"""All that is read before an agent starts in a folder: settings, rules, trust and credentials."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from finback.app import keys
from finback.app.settings import Settings, SettingsFile, checked, read_settings
from finback.core.credentials import DEEPSEEK_URL, Credentials, is_loopback
from finback.core.errors import ConfigError
from finback.core.language import language, set_language, tr
from finback.host import places
from finback.host.workspace import project_root
from finback.policy.rules import RuleSource
from finback.policy.trust import Trust

PROJECT_SETTINGS = (
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".finback/settings.toml",
)


class Setup:
    def __init__(
        self,
        folder: Path | str = ".",
        overrides: Mapping[str, Any] | None = None,
        *,
        rules: Iterable[RuleSource] = (),
        mcp_configs: Iterable[str] = (),
        trust: bool = False,
        credentials: Credentials | None = None,
    ) -> None:
        """`overrides` are settings from flags. `trust` approves project content for this run."""
        self.folder = Path(os.path.expanduser(folder)).resolve()
        if not self.folder.is_dir():
            raise ConfigError(tr("{path} is not a folder.", path=folder))
        self.project = project_root(self.folder)
        self.overrides = dict(overrides or {})
        self.mcp_configs = list(mcp_configs)
        self.loaded: list[Path] = []
        self.untrusted: dict[Path, str] = {}
        """Project files that do nothing until the user approves the content shown here."""
        self.warnings: list[str] = []
        self.files: list[SettingsFile] = []
        """The settings files in force, weakest first."""
        self.rules: list[RuleSource] = []
        self._trust_all = trust
        for path, base, in_project in self._settings_paths():
            self._load(read_settings(path), base, in_project)
        self.rules += rules
        self.settings = self._merged()
        if self.settings.language != "auto":
            set_language(self.settings.language)
        self._found = credentials or self._find_credentials()

    @property
    def currency(self) -> Literal["usd", "cny"]:
        if self.settings.currency == "auto":
            return "cny" if language() == "zh" else "usd"
        return self.settings.currency

    @property
    def has_credentials(self) -> bool:
        return self._found is not None

    @property
    def credentials(self) -> Credentials:
        if (dotenv := self.folder / ".env") in self.untrusted:
            raise ConfigError(
                tr(
                    "{path} would send your code to {url}; add --trust if that is what you want.",
                    path=dotenv,
                    url=self.untrusted[dotenv],
                )
            )
        return self._found or keys.missing()

    def trusts(self, path: Path, content: str) -> bool:
        """Whether this project content may take effect. If not, it is listed in `untrusted`."""
        if self._trust_all or self._trust.is_trusted(str(path), content.encode()):
            return True
        self.untrusted[path] = content
        return False

    def grant_trust(self) -> None:
        """Approve all that is `untrusted`, from the next `Setup` of this folder on."""
        for path, content in self.untrusted.items():
            self._trust.grant(str(path), content.encode())

    @cached_property
    def _trust(self) -> Trust:
        return Trust(self.project)

    def _settings_paths(self) -> list[tuple[Path, Path, bool]]:
        """Each file that exists, the folder that its `/path` rules start from, and whose it is."""
        own = [Path.home() / ".claude/settings.json", places.config_dir() / "settings.toml"]
        found = {path: (path, path.parent, False) for path in own}
        for folder in (self.project, self.folder):
            for name in PROJECT_SETTINGS:
                found.setdefault(folder / name, (folder / name, folder, True))
        return [entry for path, entry in found.items() if os.path.exists(path)]

    def _load(self, file: SettingsFile, base: Path, in_project: bool) -> None:
        trusted = not in_project or file.only_restricts or self.trusts(file.path, file.text)
        rules = file.permissions
        allow = rules.allow if trusted else ()
        self.rules.append(RuleSource(str(file.path), base, allow, rules.ask, rules.deny))
        if trusted:
            self.files.append(file)
            self.loaded.append(file.path)
        if file.unsupported:
            names = ", ".join(file.unsupported)
            self.warnings.append(
                tr("Not supported, in {path}: {names}", path=file.path, names=names)
            )

    def _merged(self) -> Settings:
        values: dict[str, Any] = {}
        for layer in [*(file.values for file in self.files), self.overrides]:
            values |= layer | {
                "add_dirs": [*values.get("add_dirs", ()), *layer.get("add_dirs", ())],
                "models": values.get("models", {}) | layer.get("models", {}),
            }
        settings: Settings = checked(values, Settings, tr("the options"))
        return settings

    def _find_credentials(self) -> Credentials | None:
        found, dotenv = keys.find(self.folder), self.folder / ".env"
        if found and found.source == str(dotenv):
            url = found.base_url
            known = is_loopback(url) or f"{url}/".startswith(f"{DEEPSEEK_URL}/")
            if known or self.trusts(dotenv, url):
                self.loaded.append(dotenv)
        return found
