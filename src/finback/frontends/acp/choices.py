"""The mode, the model and the effort, as the editor's pickers."""

from __future__ import annotations

from typing import Any, get_args

from finback.app.session import Session
from finback.core.errors import ConfigError
from finback.core.language import tr
from finback.core.model import Effort
from finback.frontends.acp.editor import Editor, Json
from finback.frontends.wording import mode_names
from finback.llm.prices import MODELS
from finback.policy.modes import parse_mode


class Choices:
    def __init__(self, editor: Editor, session: Session) -> None:
        self._editor, self._session, agent = editor, session, session.agent
        self.chosen: Json = {}
        modes: dict[Any, str] = mode_names()
        if agent.permissions.mode != "bypassPermissions":  # never one slip of the mouse away
            del modes["bypassPermissions"]
        models = [*(MODELS if agent.credentials.deepseek else ()), *agent.options.models]
        self._offered = {
            "mode": modes,
            "model": {name: name for name in [*models, agent.options.model]},
            "effort": {level: level for level in get_args(Effort)},
        }

    def state(self) -> Json:
        """The mode is given both ways, since editors know one or the other."""
        mode, now = self._session.agent.permissions.mode, self._session.agent.options
        modes = [{"id": id, "name": name} for id, name in self._offered["mode"].items()]
        pickers = [
            self._picker("mode", tr("Mode"), "mode", mode),
            self._picker("model", tr("Model"), "model", now.model),
            self._picker("effort", tr("Effort"), "thought_level", now.effort),
        ]
        return {"modes": {"currentModeId": mode, "availableModes": modes}, "configOptions": pickers}

    def choose(self, values: Json) -> None:
        for name, value in values.items():
            if value not in self._offered.get(name, ()):
                raise ConfigError(tr("{name} cannot be set to {value!r}.", name=name, value=value))
            if name == "mode":
                self._session.agent.permissions.mode = parse_mode(value)
            else:
                self._session.use_model(**{name: value})
            self.chosen[name] = value
        state = self.state()
        self._editor.update("current_mode_update", currentModeId=state["modes"]["currentModeId"])
        self._editor.update("config_option_update", configOptions=state["configOptions"])

    def keep(self, before: Choices) -> None:
        """What the user picked outlives the session that it was picked in."""
        for name, offered in before._offered.items():
            self._offered[name] |= offered
        self.choose(before.chosen)

    def _picker(self, id: str, name: str, category: str, value: str) -> Json:
        options = [{"value": value, "name": label} for value, label in self._offered[id].items()]
        picker = {"id": id, "name": name, "category": category, "type": "select"}
        return {**picker, "currentValue": value, "options": options}
