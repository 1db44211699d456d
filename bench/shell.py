"""The cost of a shell step and of a cancel at each sandbox level: `python bench/shell.py`."""

import asyncio
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from finback.host.sandbox import Sandbox
from finback.host.shell import Shell
from finback.host.workspace import Workspace

THINKING = 0.04


async def step(shell: Shell) -> float:
    await asyncio.sleep(THINKING)
    started = time.perf_counter()
    await shell.run("echo step | tee out")
    return (time.perf_counter() - started) * 1000


async def cancel(shell: Shell) -> float:
    task = asyncio.create_task(shell.run("sleep 9 & setsid sleep 9 & sleep 9"))
    await asyncio.sleep(0.1)
    started = time.perf_counter()
    task.cancel()
    await asyncio.wait([task])
    return (time.perf_counter() - started) * 1000


async def beside_a_dataset(project: Path, count: int = 1000) -> None:
    """Commands that follow at once, so that no shell can be started ahead of time."""
    (project / "data").mkdir()
    files = [project / f"data/{number}.bin" for number in range(count)]
    for file in files:
        file.touch()
        os.truncate(file, 30 << 20)
    workspace = Workspace(project)
    shell = Shell(workspace, Sandbox(workspace))
    shell.sandbox.surroundings.protected = lambda: files
    await shell.warm_up()
    await shell.run("true")
    started = time.perf_counter()
    for _ in range(5):
        await shell.run("true")
    each = (time.perf_counter() - started) * 1000 / 5
    print(f"{shell.sandbox.level:11} step {each:.1f} ms beside {count:,} files too large for undo")
    await shell.close()


async def main(project: Path) -> None:
    subprocess.run(["git", "init", "-q", project], check=True)
    for level in ("bubblewrap", "landlock", "seatbelt", "none"):
        workspace = Workspace(project)
        shell = Shell(workspace, Sandbox(workspace, level))
        await shell.warm_up()
        if shell.sandbox.level == level:
            steps = [await step(shell) for _ in range(30)]
            median, best, ended = statistics.median(steps), min(steps), await cancel(shell)
            print(f"{level:11} step {median:.1f} ms (best {best:.1f}), cancel {ended:.1f} ms")
        await shell.close()
    await beside_a_dataset(project)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["HOME"] = home
        asyncio.run(main(Path(home, "project")))
