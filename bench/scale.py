"""Large jobs, at the usual size and at ten times it, through each way of using finback.

    uv run bench/scale.py [--only files log] [--faces headless] [--times 1]

A tool's time runs from the end of the model's reply to the next request, so it holds the policy,
the sandbox, undo and the store. Memory is the peak of finback's own process over the whole case.
It needs about 2 GB of disk.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path

import msgspec
from harness import FINBACK, MB, Run, Watch, call, chosen, heading, row, scratch
from msgspec.structs import replace

from finback.agent.conversation import Saved
from finback.core.events import CallFinished, CallStarted, Replied
from finback.store.conversations import Store

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.terminal import ENTER, Terminal

THINKING = 0.3
LIBRARY = """
import pathlib, sys, finback
saved = pathlib.Path(sys.argv[1]).read_bytes() if sys.argv[1:] else ()
finback.coding_agent(".").conversation(saved).run_sync("Go.")
"""


# Each face runs one turn, in a new conversation or the stored one, and returns its memory.


def headless(project, resume=None):
    return project.finback("-p", "Go.", *(["-r", resume] if resume else [])).succeeded().watch.own


def terminal(project, resume=None):
    with opened(project, *(["-r", resume] if resume else [])) as (screen, watch):
        screen.press("Go.")
        screen.wait("› Go.")
        asked = len(project.server.exchanges)
        screen.press(ENTER)
        screen.until(lambda: len(project.server.exchanges) > asked and has_answered(screen))
        return watch.own


def has_answered(screen):
    """A resumed conversation shows earlier receipts too, so this looks below the message."""
    return "▏ " in screen.text.rpartition("› Go.")[2]


def library(project, resume=None):
    saved = [project.home / "saved.json"] if resume else []
    return Run(project, [sys.executable, "-c", LIBRARY, *saved]).wait().succeeded().watch.own


def acp(project, resume=None):
    def request(method, **params):
        message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
        print(json.dumps(message), file=agent.stdin, flush=True)
        return next(m for m in map(json.loads, agent.stdout) if m.get("id") == method)["result"]

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([FINBACK, "acp"], env=project.env, **pipes) as agent:
        watch, place = Watch(agent), {"cwd": str(project.folder), "mcpServers": []}
        request("initialize", protocolVersion=1)
        if resume:
            request("session/load", sessionId=resume, **place)
        id = resume or request("session/new", **place)["sessionId"]
        request("session/prompt", sessionId=id, prompt=[{"type": "text", "text": "Go."}])
    return watch.own


FACES = {"headless": headless, "terminal": terminal, "library": library, "ACP": acp}


@contextmanager
def opened(project, *arguments):
    env = [f"{name}={value}" for name, value in project.env.items()]
    program = ["env", "-i", "TERM=xterm-256color", *env, FINBACK]
    with closing(Terminal(project.folder, *arguments, program=program)) as screen:
        watch = Watch(screen.process)
        screen.wait("›")
        yield screen, watch


def seconds_until(screen, keys, text):
    started = time.monotonic()
    screen.press(keys)
    screen.wait(text)
    return time.monotonic() - started


def steps(project, faces, jobs):
    """One turn in each face. A job is a label, a call, and text that its result must hold."""
    for face in faces:
        server, first = project.server, len(project.server.exchanges)
        server.play([replace(reply, delay=THINKING) for _, reply, _ in jobs])
        memory = FACES[face](project)
        for job, (asked, told) in zip(jobs, pairwise(server.exchanges[first:]), strict=True):
            label, _, expected = job
            assert expected in told.results[0], f"{label}, {face}: {told.results[0][:500]}"
            yield label, face, told.arrived - asked.answered, memory


def command(project, label, *arguments, expected=""):
    run = project.finback(*arguments).succeeded()
    assert expected in run.output, run.output[-500:]
    return label, "headless", run.seconds, run.watch.own


def source_files(project, count):
    for n in range(count):
        name = f"package{n // 2500}/module{n // 50}/file{n}.py"
        project.put({name: f"def function_{n}(x):\n    return x + {n}\n" * 20})
    time.sleep(2)  # undo reads a younger file again at every look


def stored_conversation(project, count):
    """One real step, recorded `count` times over. Returns the store and the conversation's id."""
    project.put({"notes.txt": "A line of the notes, 也有中文。\n" * 5})
    project.finback("-p", "Read.", script=[call("read", file_path="notes.txt")]).succeeded()
    store = Store(project.home / ".local/share/finback")
    id = store.find(None, project.folder).id
    *step, answer = (e.event for e in store.entries(id, Replied, CallStarted, CallFinished))
    with closing(store.open(id, project.folder)) as log:
        lines, first = msgspec.json.encode(step), step[0].message.calls[0].id.encode()
        for n in range(1, count):
            copy = lines.replace(first, b"call_%d" % n)
            for event in msgspec.json.decode(copy, type=list[Replied | CallStarted | CallFinished]):
                log.record(event)
        log.record(answer)
        log.commit()
    return store, id


# The cases. `times` is 1 for the usual size.


def files(project, faces, times):
    source_files(project, count := 5000 * times)
    size, touch = f"in {count:,} files", call("bash", command="touch new && echo made")
    yield from steps(project, faces[:1], [(f"First command ever {size}", touch, "made")])
    grep = call("grep", pattern=r"def function_777\(")
    jobs = [
        (f"`grep` {size}", grep, "file777.py"),
        (f"`grep` {size}, no match", call("grep", pattern="absent"), "No matches"),
        (f"`glob` {size}", call("glob", pattern="file77*.py"), "file777.py"),
        (f"A command {size}", touch, "made"),
    ]
    yield from steps(project, faces, jobs)
    if "terminal" in faces:
        with opened(project) as (screen, watch):
            listed = seconds_until(screen, "@fil", "module0/file1.py")
            narrowed = seconds_until(screen, "e4321", "module86/file4321.py")
            yield f"`@` {size}, first list", "terminal", listed, watch.own
            yield f"`@` {size}, five more letters", "terminal", narrowed, watch.own
    project.env["PATH"] = os.devnull
    yield from steps(project, faces[:1], [(f"`grep` {size}, without ripgrep", grep, "file777.py")])


def log(project, faces, times):
    block = "".join(f"{n:05} INFO GET /item/{n % 997} answered 200\n" for n in range(25_000))
    blocks = 100 * MB * times // len(block)
    with (project.folder / "server.log").open("w") as file:
        file.writelines([*[block] * blocks, "ERROR disk quota exceeded\n"])
    size, last = f"a {100 * times:,} MB log", blocks * 25_000
    jobs = [
        (f"`read` the start of {size}", call("read", file_path="server.log"), "00001 INFO"),
        (f"`read` the end of {size}", call("read", file_path="server.log", offset=last), "quota"),
        (f"`grep` {size}", call("grep", pattern="ERROR.*quota", path="server.log"), "quota"),
    ]
    yield from steps(project, faces, jobs)


def output(project, faces, times):
    line = f"yes 'A line that a build prints.' | head -c {100 * times}M; echo; echo The end"
    label = f"A command that prints {100 * times:,} MB"
    yield from steps(project, faces, [(label, call("bash", command=line), "The end")])


def edit(project, faces, times):
    def change(old, new):
        return call("edit", file_path="large.c", old_string=old, new_string=new)

    code = "".join(f"\tint value{n} = {n};\r\n" for n in range(40_000 * times))
    project.put({"large.c": f"{code}\tint last = 0;\r\n"})
    size = f"a {times} MB file"
    jobs = [
        (f"`edit` {size}", change("last = 0", "last = 1"), "Edited"),
        (f"`edit` {size}, spacing wrong", change("  int last = 1;", "  int last = 0;"), "Edited"),
    ]
    yield from steps(project, faces, jobs)


def undo(project, faces, times):
    source_files(project, count := 500 * times)
    before, label = project.contents(), f"Undo of {count:,} files"
    rewrite = call("bash", command="sed -i s/return/yield/ */*/*.py && echo rewritten")
    for face in faces:
        job = f"A command that rewrites {count:,} files", rewrite, "rewritten"
        yield from steps(project, [face], [job])
        figures = command(project, label, "undo", "--yes")
        assert project.contents() == before
        if face == "headless":
            yield figures
    if "terminal" in faces:
        project.server.play([rewrite])
        with opened(project) as (screen, watch):
            screen.ask("Go.")
            shown = seconds_until(screen, "/undo" + ENTER, "❯")
            yield label, "terminal", shown + seconds_until(screen, "1", "Undone"), watch.own
        assert project.contents() == before


def resume(project, faces, times):
    store, id = stored_conversation(project, count := 500 * times)
    with closing(store):
        saved = Saved(version=1, messages=store.history(id)[0])
    (project.home / "saved.json").write_bytes(msgspec.json.encode(saved))
    for face in faces:
        started = time.monotonic()
        memory, sent = FACES[face](project, resume=id), project.server.exchanges[-1]
        assert sent.prompt.count("A line of the notes") == 5 * count
        yield f"Resume {count:,} steps, start to request", face, sent.arrived - started, memory
    label = f"The trace page of {count:,} steps"
    yield command(project, label, "trace", id, "--html", "page.html", expected="Wrote")


def search(project, faces, times):
    store, id = stored_conversation(project, 30)
    with closing(store):
        other = store.fork(id, project.folder)
        project.finback("-r", id, "-p", "Remember the 鲸鱼 migration.").succeeded()
        for _ in range((count := 200 * times) - 2):
            store.fork(other, project.folder)
    label = f"Search {count:,} conversations of 30 steps"
    yield command(project, label, "history", "鲸鱼", "migration", expected=id[:8])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faces", nargs="+", choices=FACES, default=list(FACES))
    parser.add_argument("--times", nargs="+", type=int, default=[1, 10], help="of the usual size")
    cases = (files, log, output, edit, undo, resume, search)
    options = chosen(parser, {case.__name__: case for case in cases})
    heading("", *options.faces)
    for case in options.only:
        for times in options.times:
            table = defaultdict(dict)
            with scratch() as project:
                for label, face, seconds, memory in case(project, options.faces, times):
                    table[label][face] = f"{1000 * seconds:,.0f} ms, {memory:.0f} MB"
            for label, cells in table.items():
                row(label, *(cells.get(face, "") for face in options.faces))


if __name__ == "__main__":
    main()
