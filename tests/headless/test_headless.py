import json
import os
import signal
import subprocess
import sys

import pytest
from support.program import KEY, bash, call, finished, wait_for

from finback.cli import parse
from finback.testing import Reply


def test_it_fixes_a_failing_test(finback):
    (finback.folder / "cart.py").write_text("def total(a, b):\n    return a - b\n")
    (finback.folder / "test_cart.py").write_text(
        "from cart import total\n\ndef test():\n    assert total(1, 2) == 3\n"
    )
    subprocess.run(
        "git init -q -b trunk . && git add cart.py && git commit -qm a",
        shell=True,
        cwd=finback.folder,
        check=True,
    )
    pytest_line = f"{sys.executable} -B -m pytest -q"
    script = [
        bash(pytest_line),
        call("grep", pattern="def total"),
        call("read", file_path="cart.py"),
        call("edit", file_path="cart.py", old_string="a - b", new_string="a + b"),
        bash(pytest_line),
        "Fixed the sign.",
    ]
    run = finback("-p", "fix the failing test", script=script)
    assert (run.returncode, run.stdout) == (0, "Fixed the sign.\n")
    assert "1 failed" in finback.results[0] and "1 passed" in finback.results[-1]
    assert "cart.py" in run.stderr and "exit 0" in run.stderr
    first = finback.server.exchanges[0].prompt
    assert all(
        fact in first for fact in (str(finback.folder), "trunk", "?? test_cart.py", "pytest")
    )


def test_json_has_the_result_and_the_receipt(finback):
    script = [
        call("write", file_path="a.txt", content="a\n"),
        call("write", file_path="../b", content="b"),
        "好了",
    ]
    result = json.loads(finback("-p", "Go.", "--output-format", "json", script=script).stdout)
    assert (result["type"], result["subtype"], result["is_error"]) == ("result", "success", False)
    assert (result["result"], result["num_turns"]) == ("好了", 3)
    assert [file["path"] for file in result["receipt"]["files"]] == ["a.txt"]
    assert result["permission_denials"][0]["tool_input"]["file_path"] == "../b"
    usage, exchanges = result["usage"], finback.server.exchanges
    assert usage["input_tokens"] + usage["cache_read_input_tokens"] == sum(
        e.tokens for e in exchanges
    )
    assert result["total_cost_usd"] > 0
    assert not (finback.folder / "../b").exists()


def test_stream_json_is_one_object_a_line(finback):
    run = finback("-p", "Go.", "--output-format", "stream-json", script=[bash("echo hi")])
    lines = [json.loads(line) for line in run.stdout.splitlines()]
    assert [line["type"] for line in lines] == [
        "system",
        "assistant",
        "user",
        "assistant",
        "result",
    ]
    assert lines[1]["message"]["content"][-1]["input"] == {"command": "echo hi"}
    assert lines[2]["message"]["content"][0]["content"].strip() == "hi"
    assert len({line["session_id"] for line in lines}) == 1


def test_a_json_schema_fills_structured_output(finback):
    schema = json.dumps(
        {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    )
    arguments = ("-p", "Go.", "--output-format", "json", "--json-schema", schema)
    assert json.loads(finback(*arguments, script=['{"n": "x"}', '{"n": 2}']).stdout)[
        "structured_output"
    ] == {"n": 2}
    never = finback(*arguments, script=[])
    assert (never.returncode, json.loads(never.stdout)["subtype"]) == (
        1,
        "error_max_structured_output_retries",
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_piped_input_is_attached(finback, encoding):
    text = "错误：找不到配置文件，请检查路径是否正确。"
    assert finback("-p", "Explain.", input=f"{text}\r\n".encode(encoding)).returncode == 0
    assert f"Explain.\n\n<stdin>\n{text}\n</stdin>" in finback.server.exchanges[0].prompt


def test_an_idle_pipe_does_not_block(finback):
    with finback.start("-p", "Go.", stdin=subprocess.PIPE) as process:
        assert process.wait(60) == 0


@pytest.mark.parametrize("size", [4 * 2**20, 11 * 2**20])
def test_oversized_input_is_refused_before_any_request(finback, size):
    run = finback("-p", "Go.", input=b"word " * (size // 5))
    assert (run.returncode, run.stderr.count("\n"), finback.server.exchanges) == (2, 1, [])


@pytest.mark.parametrize(
    ("limit", "script"),
    [
        (["--max-turns", "2"], [bash("echo 1"), bash("echo 2"), bash("echo 3")]),
        (["--max-budget-usd", "0.0000001"], [bash("echo 1")]),
        (["--timeout", "1"], [bash("sleep 60")]),
    ],
)
def test_a_limit_exits_with_3_and_can_be_resumed(finback, limit, script):
    assert finback("-p", "Go.", *limit, script=script).returncode == 3
    assert finback("-c", "-p", "Go on.", script=["Back."]).stdout == "Back.\n"


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_the_turn_cleanly(finback, number, code):
    process = finback.start("-p", "Go.", script=[bash("touch started; sleep 60")])
    wait_for((finback.folder / "started").exists)
    process.send_signal(number)
    assert finished(process).returncode == code
    assert finback("-c", "-p", "Well?").returncode == 0
    assert "Interrupted" in finback.results[-1]


def test_a_budget_is_refused_for_a_model_without_a_price(finback, home):
    arguments = ("-p", "Go.", "--model", "other", "--max-budget-usd", "1")
    run = finback(*arguments, script=[bash("touch ran")])
    assert run.returncode == 2 and '[models."other"]' in last_sentence(run)
    assert not (finback.folder / "ran").exists()
    finback.env["FINBACK_HOME"] = str(home / "own")
    (home / "own").mkdir()
    (home / "own/settings.toml").write_text('[models."other"]\nusd = [1, 2, 3]\n')
    assert finback(*arguments).returncode == 0


@pytest.mark.parametrize("format", ["text", "json", "stream-json"])
def test_a_secret_in_the_models_own_words_is_masked(finback, format):
    secret = "rk_9f27c41be05d"
    (finback.folder / ".env").write_text(f"SHOP_TOKEN={secret}\n")
    write = ("write", {"file_path": "../out", "content": secret})
    script = [Reply(f"Saving {secret}", [write], reasoning=f"是{secret}"), f"It is {secret}."]
    flags = ("--output-format", format, "--include-partial-messages", "--verbose")
    run = finback("-p", "Go.", *flags, script=script)
    assert secret not in run.stdout + run.stderr and "It is [secret:SHOP_TOKEN]." in run.stdout
    if format == "stream-json":
        lines = map(json.loads, run.stdout.splitlines())
        deltas = [line["event"]["delta"] for line in lines if "event" in line]
        streamed = "".join(delta.get("text") or delta["thinking"] for delta in deltas)
        assert streamed == "是{0}Saving {0}Next step.It is {0}.".format("[secret:SHOP_TOKEN]")


def test_arguments_taken_from_a_gbk_file_are_read_as_such(finback):
    prompt, rule = "请修复失败的测试并说明原因", "回答时请使用简体中文"
    given = [os.fsdecode(text.encode("gbk")) for text in (prompt, rule)]
    assert finback("-p", given[0], "--append-system-prompt", given[1]).returncode == 0
    assert all(text in finback.server.exchanges[0].prompt for text in (prompt, rule))


def test_a_closed_stream_disturbs_nothing(finback):
    assert finback("-p", "Go.", preexec_fn=lambda: os.close(1)).returncode == 0
    assert finback("-p", "Go.", preexec_fn=lambda: os.close(2)).stdout == "Done.\n"


def test_an_empty_id_does_not_resume_some_other_conversation(finback):
    finback("-p", "First.")
    assert finback("-p", "Go.", "-r", "").returncode == 2


def test_a_key_keeps_no_quotes(finback):
    finback.server.api_key, finback.env["DEEPSEEK_API_KEY"] = KEY, f'"{KEY}"'
    assert finback("-p", "Go.").returncode == 0


@pytest.mark.parametrize("config", [".git/config", ".git/included"])
def test_starting_in_a_repository_runs_none_of_its_filters(finback, config):
    line = f"""git init -q && echo a > a.txt && git add . && git commit -qm a
        git config -f {config} filter.mark.clean 'touch ran; cat'
        test {config} = .git/config || git config include.path included
        echo '* filter=mark' > .gitattributes && touch -t 202001010000 a.txt"""
    subprocess.run(line, shell=True, cwd=finback.folder, check=True)
    assert finback("-p", "Go.").returncode == 0
    assert not (finback.folder / "ran").exists()


def last_sentence(run):
    return run.stderr.splitlines()[-1]


def test_a_wrong_key_names_its_source_and_the_key_it_hid(finback):
    finback.server.api_key = "sk-good"
    (finback.folder / ".env").write_text("DEEPSEEK_API_KEY=sk-good\n")
    run = finback("-p", "Go.")
    assert run.returncode == 2
    assert "the environment" in last_sentence(run) and ".env" in last_sentence(run)
    assert KEY not in run.stderr


def test_an_empty_balance_loses_nothing(finback):
    run = finback("-p", "Remember lantern.", script=[Reply("Insufficient Balance", status=402)])
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (1, "", 1)
    assert "balance" in run.stderr
    finback("-c", "-p", "Go on.")
    assert "lantern" in finback.server.exchanges[-1].prompt


def test_an_unreachable_server_is_named(finback):
    finback.env["DEEPSEEK_BASE_URL"] = "http://127.0.0.1:9"
    run = finback("-p", "Go.")
    assert run.returncode == 1 and "127.0.0.1:9" in last_sentence(run)


@pytest.mark.parametrize(
    "arguments",
    [
        ["-p"],
        ["-p", "Go.", "--effort", "huge"],
        ["-p", "Go.", "--max-turns", "0"],
        ["-p", "Go.", "--timeout", "nan"],
        ["-p", "Go.", "--tools", "teleport"],
        ["-p", "Go.", "--permission-mode", "wild"],
        ["-p", "Go.", "--add-dir", "absent"],
        ["-p", "Go.", "--add-dir", "~no-such-user"],
        ["-p", "Go.", "--json-schema", '{"type": 3}'],
        ["-p", "Go.", "--fork-session"],
        ["-p", "Go.", "-c"],
        ["-p", "Go.", "-r", "nothing"],
        ["-p", "Go.", "--max-turns"],
    ],
)
def test_bad_usage_is_one_line_and_exit_2(finback, arguments):
    run = finback(*arguments)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)


def test_tools_offers_exactly_those(finback):
    finback("-p", "Go.", "--tools", "bash,calculator")
    assert list(finback.server.exchanges[0].tools) == ["bash", "calculator"]


@pytest.mark.parametrize(
    ("line", "command", "words", "rules"),
    [
        (
            ["--allowedTools", "Bash(git *)", "Read", "-p", "fix it"],
            None,
            ["fix it"],
            ["Bash(git *)", "Read"],
        ),
        (
            ["-p", "--allowedTools", "Read,Edit", "Do the task"],
            None,
            ["Do the task"],
            ["Read,Edit"],
        ),
        (["-p", "--allowedTools", "Read", "Hello"], None, ["Hello"], ["Read"]),
        (["-p", "--allowedTools", "Read", "edit"], None, [], ["Read", "edit"]),
        (["-p", "review"], None, ["review"], []),
        (["--model", "run", "run", "task.md", "x"], "run", ["task.md", "x"], []),
        (["-p", "--", "-1 is wrong"], None, ["-1 is wrong"], []),
    ],
)
def test_prompts_commands_and_rules_are_told_apart(line, command, words, rules):
    options = parse(line)
    assert (options.command, options.words, options.allowed_tools) == (command, words, rules)


def test_deeply_nested_arguments_do_not_break_the_stream(finback):
    script = [Reply(calls=[("bash", '{"x": %s}' % ("[" * 700 + "]" * 700))])]
    assert finback("-p", "Go.", "--output-format", "stream-json", script=script).returncode == 0


def test_chinese_help_names_the_program_whole(finback):
    finback.env["FINBACK_LANGUAGE"] = "zh"
    assert finback("undo", "--help").stdout.startswith("用法： finback undo")


@pytest.mark.skipif(sys.platform != "linux", reason="only there do file names follow the locale")
def test_a_locale_that_cannot_spell_a_rule_is_named(finback):
    finback.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    (finback.folder / ".claude").mkdir()
    rules = '{"permissions": {"deny": ["Read(./客户/**)"]}}'
    (finback.folder / ".claude/settings.json").write_text(rules, "utf-8")
    run = finback("-p", "Go.", script=[call("read", file_path="a")])
    assert run.returncode == 2 and "locale" in run.stderr


def test_usage_is_given_for_the_model_that_did_the_work(finback):
    (finback.folder / "t.md").write_text("---\nmodel: deepseek-v4-pro\n---\nGo.\n")
    result = json.loads(finback("run", "t.md", "--output-format", "json").stdout)
    costs = {name: usage["costUSD"] for name, usage in result["modelUsage"].items()}
    assert costs == {"deepseek-v4-pro": result["total_cost_usd"]}


def test_the_json_protocol_takes_a_typed_answer_bare(finback):
    flags = ("--protocol", "json", "--json-schema", '{"type": "object"}')
    assert finback("-p", "Go.", *flags, script=['{"n": 1}']).stdout == '{"n":1}\n'
