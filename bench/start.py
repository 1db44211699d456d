"""Where the time from start to the first request goes.

    uv run bench/start.py

Each row is a program that does all of the rows above it, and then one thing more.
"""

import subprocess
import sys
import time
from statistics import median

from harness import FINBACK, heading, row, scratch

ROUNDS = 31
LAYERS = {
    "Python": "import os, time",
    "`asyncio`": "import asyncio",
    "`msgspec`": "import msgspec",
    "`argparse`, `json`, `platformdirs`, `sqlite3`": "import argparse, json, platformdirs, sqlite3",
    "`pycurl`, with a handle": "import pycurl; pycurl.Curl()",
}


def until_imported(project, code):
    code = f"import gc; gc.disable()\n{code}\nos.write(1, b'%f' % time.monotonic()); os._exit(0)"
    started = time.monotonic()
    return float(subprocess.check_output([sys.executable, "-c", code], env=project.env)) - started


def until_request(project):
    started = time.monotonic()
    subprocess.run(
        [FINBACK, "-p", "Go."], cwd=project.folder, env=project.env, check=True,
        stdin=subprocess.DEVNULL, capture_output=True,
    )  # fmt: skip
    return project.server.exchanges[-1].arrived - started


def main():
    times = {label: [] for label in [*LAYERS, "finback, to its first request"]}
    with scratch() as project:
        project.sh("git init -q")
        for _ in range(ROUNDS):
            programs = ("\n".join(list(LAYERS.values())[: n + 1]) for n in range(len(LAYERS)))
            measured = [*(until_imported(project, p) for p in programs), until_request(project)]
            for seconds, samples in zip(measured, times.values(), strict=True):
                samples.append(seconds)
    heading("Up to and including", "ms")
    for label, samples in times.items():
        row(label, round(1000 * median(samples)))


if __name__ == "__main__":
    main()
