"""`--until`: the program, not the model, says when a turn is done."""

from __future__ import annotations

from msgspec.structs import replace

from finback.agent.conversation import Conversation
from finback.agent.gate import Checked, Denied, Gate
from finback.agent.hooks import TurnHooks
from finback.agent.tool import Tool, ToolContext, ToolOutput
from finback.app.coding import CodingAgent
from finback.app.toolbox import hand_tools
from finback.core.effects import Action, Grants
from finback.core.errors import Stopped, ToolError
from finback.core.events import Notice, State, TurnEnded
from finback.core.language import tr
from finback.core.messages import ToolCall, UserMessage, note
from finback.host.grants import add_grants
from finback.host.shell import Shell

MORE_ROUNDS = 3
SECONDS_FOR_A_CHECK = 1800
TIMED_OUT = 124
"""The exit code that `timeout` gives."""
LINES_SHOWN = 5
_REMARKS = ("[Exit code ", "[Full output: ", "[The sandbox blocked ")


class Until(TurnHooks):
    def __init__(self, agent: CodingAgent, command: str) -> None:
        self._agent, self._command = agent, command.strip()

    async def before_turn(self, chat: Conversation, message: UserMessage) -> None:
        self._chat, self._failures = chat, 0
        self._asked: set[Grants] = set()
        self._granted = Grants()
        self._agent.receipts.check_command = self._command
        self._agent.receipts.check_passed = False
        self._agent.permissions.preapprove(self._command)
        goal = "This request is done only when this check exits 0. It is run when you finish:"
        chat.add(note("until", f"{goal}\n{self._command}"))

    async def before_finish(self, chat: Conversation, text: str) -> UserMessage | None:
        if self._agent.in_force.mode == "plan":
            chat.emit(Notice(tr("The check was not run, because a plan changes nothing.")))
            return None
        chat.enter(State.EXECUTING_TOOLS)
        code, output = await self.run()
        if code == 0:
            return None
        self._failures += 1
        command = chat.clean(self._command)
        if self._failures <= MORE_ROUNDS:
            advice = "Fix the cause. Do not weaken the check or the tests."
            return note("check", f"Not done: `{command}` failed.\n{output}\n{advice}")
        chat.add(
            note("check", f"`{command}` still failed, so the turn was ended.\n{_ending(output)}")
        )
        raise Stopped(
            "check_failed",
            tr(
                "The check still fails after {rounds} rounds: {command}",
                rounds=self._failures,
                command=command,
            ),
        )

    async def after_turn(self, chat: Conversation, ending: TurnEnded) -> TurnEnded:
        self._agent.receipts.check_command = ""
        return ending

    async def run(self) -> tuple[int, str]:
        """Run the check and tell the user how it went. Returns its exit code and output."""
        chat = self._chat
        chat.emit(Notice(tr("Running the check: {command}", command=chat.clean(self._command))))
        result = await self._run_in_a_new_shell()
        code, output = result.exit_code, chat.clean(result.text)
        if code is None:
            code = TIMED_OUT
            output = output.rpartition("[Running as job")[0] + "[Stopped: it did not end in time]"
        self._agent.receipts.record_check(self._command, code)
        self._agent.receipts.check_passed = code == 0
        if code == 0:
            chat.emit(Notice(tr("The check passed.")))
        else:
            failed = tr("The check failed with exit code {code}.", code=code)
            chat.emit(Notice(f"{failed}\n{_ending(output)}".strip(), warning=True))
        return code, output

    async def _run_in_a_new_shell(self) -> ToolOutput:
        """Nothing that the model did to its own shell, such as `cd` or an alias, can sway it."""
        agent = self._agent
        shell = Shell(agent.workspace, agent.sandbox, agent.shell.kind)
        bash = hand_tools(shell)[0]
        try:
            action = self._action(bash)
            # Taking the shell tool from the model does not take the check from the user.
            decision = await agent.judge(agent.in_force).decide(replace(action, tool="until"))
            if decision.verdict == "deny":
                raise ToolError(decision.reason)
            while True:
                grants = add_grants([decision.grants, self._granted])
                async with agent.undo.recording():
                    context = ToolContext(grants=grants, secrets=agent.secrets)
                    result = await bash.run(action.arguments, context)
                if not (result.exit_code and await self._was_granted_more(bash)):
                    return result
        except ToolError as error:
            cause = tr("The check could not be run: {cause}", cause=error)
            raise Stopped("check_failed", cause) from None
        finally:
            await shell.close()

    async def _was_granted_more(self, bash: Tool) -> bool:
        """The model can edit what the check runs, so what the sandbox refused needs a yes."""
        action = self._action(bash)
        needs = action.effects.command and action.effects.command.needs
        if not needs or needs in self._asked:
            return False
        self._asked.add(needs)
        checked = Checked(ToolCall(action.call_id, bash.name, "{}"), bash, action)
        try:
            await Gate(self._chat, self._chat.emit).permit(checked)
        except Denied as no:
            blocked = tr("The sandbox blocked the check: {cause}", cause=str(no).strip())
            self._chat.emit(Notice(blocked, warning=True))
            return False
        self._granted = add_grants([self._granted, checked.decision.grants])
        return True

    def _action(self, bash: Tool) -> Action:
        arguments = bash.validate({"command": self._command, "timeout": SECONDS_FOR_A_CHECK})
        return Action("until", bash.name, arguments, bash.effects(arguments))


def _ending(output: str) -> str:
    """The last lines, less the shell tool's remarks to the model."""
    lines = [line for line in output.splitlines() if not line.startswith(_REMARKS)]
    return "\n".join(lines[-LINES_SHOWN:])[-1000:]
