import asyncio
import json
import random
import sys
from contextlib import closing
from datetime import datetime

import pytest
from msgspec.structs import replace

from finback.core.errors import ConfigError
from finback.frontends.batch import workers
from finback.frontends.batch.job import Job, Outcome
from finback.frontends.batch.link import Report
from finback.frontends.batch.report import pass_rate
from finback.frontends.batch.results import Results, Row, folder_for
from finback.frontends.batch.schedule import Schedule
from finback.frontends.batch.tasks import read_tasks
from finback.llm import prices

LINES = [
    {"id": "修复", "prompt": "请修复登录页面的错误，并且补上相应的测试。", "folder": "项目"},
    {"id": 2, "prompt": "Fix it.", "timeout": 5},
]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_file_is_read_as_users_save_it(tmp_path, encoding):
    clean, saved = tmp_path / "clean.jsonl", tmp_path / "saved.jsonl"
    clean.write_text("\n".join(map(json.dumps, LINES)))
    text = "".join(f" {json.dumps(line, ensure_ascii=False)} \r\n\r\n" for line in LINES)
    saved.write_bytes(text.encode(encoding))
    tasks, faults = read_tasks(saved, None)
    assert (tasks, faults) == read_tasks(clean, None) and not faults
    assert [task.line.folder for task in tasks] == [str(tmp_path / "项目"), str(tmp_path)]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("[1]", "object"),
        ("[" * 100_000, "does not parse"),
        ('{"prompt": " "}', "either a prompt"),
        ('{"prompt": "\\ud800"}', "does not parse"),
        ('{"prompt": "a", "timeout": -1}', "timeout"),
        ('{"prompt": "a", "folder": "C:\\work"}', "Windows path"),
        ('{"prompt": "a", "folder": "C:\\tools"}', "C:/tools"),
        ('{"prompt": "a", "folder": "a", "repo": "b"}', "either a folder"),
        ('{"task": "missing.md"}', "missing.md"),
    ],
    ids=lambda text: text[:40],
)
def test_a_broken_line_names_its_cause(tmp_path, line, words):
    (path := tmp_path / "t.jsonl").write_text(f'{{"prompt": "Fine."}}\n{line}\n')
    tasks, (fault,) = read_tasks(path, None)
    assert len(tasks) == 1 and f"{path}:2" in fault and words in fault


def test_ids_never_share_a_folder():
    ids = ["a", "A", "a/", "a_", "..", "a.1", "a" * 300, "a" * 301]
    assert len({folder_for(id, 1).lower() for id in ids}) == len(ids)


def test_repeats_that_agree_add_no_certainty():
    once = pass_rate([[True]] * 5 + [[False]] * 5)
    assert once == pytest.approx((0.5, 0.2366, 0.7634), abs=1e-4)
    assert pass_rate([[True] * 20] * 5 + [[False] * 20] * 5) == pytest.approx(once)


@pytest.mark.parametrize("alike", [0.1, 1, 100])
def test_the_interval_covers_the_true_rate(alike):
    dice, covered = random.Random(1), 0
    for _ in range(400):
        chances = [dice.betavariate(3 * alike, alike) for _ in range(20)]
        _, low, high = pass_rate([[dice.random() < p for _ in range(10)] for p in chances])
        covered += low <= 0.75 <= high
    assert 0.92 <= covered / 400 <= 0.995


def jobs(count):
    row = Row(id="a", repeat=1, status="passed", files="runs/a", fingerprint="", model_options={})
    return [Job(n, None, replace(row, repeat=n), None, ()) for n in range(count)]


async def test_tasks_wait_for_off_peak_prices(tmp_path, monkeypatch, capsys):
    peak, started = [True], []
    monkeypatch.setattr(prices, "is_peak", lambda: peak[0])
    monkeypatch.setattr(prices, "next_off_peak", lambda: datetime(2027, 1, 4, 10))

    async def work(job):
        started.append(peak[0])
        return Outcome(job.row)

    asyncio.get_running_loop().call_later(0.1, peak.__setitem__, 0, False)
    with closing(Results(tmp_path)) as results:
        await Schedule(results, None, off_peak=True, show=print).run(jobs(3), work, 2)
    assert started == [False] * 3 and capsys.readouterr().err.count("off-peak") == 1


async def test_a_refusal_slows_jobs_on_every_worker(tmp_path):
    waits, together = {}, []

    async def work(job):
        schedule.hear(Report(job.number))
        await asyncio.sleep(0)
        together.append(len(schedule.running))
        waits[job.number] = schedule.hear(Report(job.number, concurrency=2)).wait
        await asyncio.sleep(0.01)
        return Outcome(job.row)

    with closing(Results(tmp_path)) as results:
        schedule = Schedule(results, None, off_peak=False, show=print)
        await schedule.run(jobs(10), work, 4)
    assert [n for n in waits if waits[n]] == [2, 3] and max(together[4:]) == 2


async def test_a_cluster_needs_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ConfigError, match=r"finback\[cluster\]"):
        async with workers.cluster(print, "tcp://127.0.0.1:9"):
            pass


def test_a_key_may_be_spelled_as_its_flag(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"prompt": "Go.", "until": "make", "max-turns": 3}')
    (task,), faults = read_tasks(tmp_path / "t.jsonl", None)
    assert (task.line.check, task.line.max_turns, faults) == ("make", 3, [])
