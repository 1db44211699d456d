import asyncio
import errno
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from finback.core.effects import Diff
from finback.core.errors import ToolError
from finback.host import grammars, replace

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")
PROSE = {
    "utf-8": "计算订单的总金额 😀",
    "utf-16-le": "计算订单 😀",
    "utf-16-be": "计算订单 😀",
    "utf-32-le": "计算订单",
    "gbk": "计算订单的总金额，包含运费",
    "cp932": "こんにちは世界、表示する",
    "cp1252": "café à 5€",
}


@given(
    data=st.data(), encoding=st.sampled_from(list(PROSE)), bom=st.booleans(), loose=st.booleans()
)
def test_an_edit_changes_no_byte_outside_its_match(project, data, encoding, bom, loose):
    ending = st.sampled_from(["\n", "\r\n"])
    line = st.sampled_from(["", "\tint a;  ", "x\ry", "  'q' \\1", "// " + PROSE[encoding]])
    lines = st.lists(st.builds(str.__add__, line, ending), max_size=6).map("".join)
    marked = encoding.startswith(("utf-16", "utf-32")) or (bom and encoding == "utf-8")
    head = "\ufeff" * marked + data.draw(lines)
    tail = data.draw(st.builds("{}{}{}".format, ending, lines, line) | st.just(""))
    inner = data.draw(ending)
    new = data.draw(st.text("ab\\1$&{} ", min_size=1, max_size=8).map("<{}>".format))
    project.put("f.txt", f"{head}begin(1, 2){inner}end(){tail}".encode(encoding))

    old = "begin(1,2) \nend()" if loose else "begin(1, 2)\nend()"
    asyncio.run(project.edit("f.txt", old, old.replace("end()", new)))

    assert project.get("f.txt") == f"{head}begin(1, 2){inner}{new}{tail}".encode(encoding)


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a;\r\nb;\r\n", "a;\nb;", "a;\nx;\nb;", "a;\r\nx;\r\nb;\r\n"),
        ("a;\r\nb;", "b;", "b;\nc;", "a;\r\nb;\r\nc;"),
        ("a\nb\n", "a\r\nb", "a\r\nc", "a\nc\n"),
        ("a\r\nb\nc\r\n", "a\nb\nc\n", "1\nb\n3\n", "1\r\nb\n3\r\n"),
        ("a\r\nb\r\nc\r\n", "\nb", "", "a\r\nc\r\n"),
        ("\tif a:\n\t\tgo()\n", "    if a:\n        go()",
         "    if a:\n        if b:\n            go()",
         "\tif a:\n\t\tif b:\n\t\t\tgo()\n"),
        ("\tif a:\n\t\tgo()\n", "if a:\n    go()", "if a:\n    go()\nend()",
         "\tif a:\n\t\tgo()\n\tend()\n"),
        ("\tif a:\n\t\tgo()\n", "if a:\n        go()", "if b:\n        go()\n    end()",
         "\tif b:\n\t\tgo()\n\tend()\n"),
        ("f {\n  a;\n}\n", "\ta;\n", "\tif (x) {\n\t\ta;\n\t}\n",
         "f {\n  if (x) {\n    a;\n  }\n}\n"),
        ("f {\n\ta;\n}\n", "    a;", "    if (x)\n        a;", "f {\n\tif (x)\n\t\ta;\n}\n"),
        ("\ta = 1\n\tb = 2\n\tc = 3\n", "    b = 2\n", "", "\ta = 1\n\tc = 3\n"),
        ("    a  = 1\n", "a = 1", "a = 1\nb = 2", "    a  = 1\n    b = 2\n"),
        ("a  \n  \nb\n", "a\n\nb", "a\n\nc", "a  \n  \nc\n"),
        ("say “hi”\nx = 1\n", 'say "hi"\nx = 1', 'say "hi"\nx = 2', "say “hi”\nx = 2\n"),
        ("y = f(a,b) + 1\n", "f(a, b)", "g(a)", "y = g(a) + 1\n"),
        ("a\nlast", "last\n", "end\n", "a\nend"),
        ("\ufeff\ta;\n", "    a;", "    b;", "\ufeff\tb;\n"),
    ],
)  # fmt: skip
async def test_edit_follows_the_files_own_style(project, before, old, new, after):
    project.put("f.txt", before)
    await project.edit("f.txt", old, new)
    assert project.get("f.txt").decode() == after


@pytest.mark.parametrize(
    ("before", "old", "message"),
    [
        ("x = 1\ny\nx = 1\n", "x = 1", "at lines 1, 3"),
        ("aaa", "aa", "more than once"),
        ("\tx = 1\n  x = 1\n", "x=1", "more than once"),
        ("max = 10\n", "x=1", "not found"),
        ("notable\n", "not able", "not found"),
        ("if a:\n\tb()\nc()\n", "if a:\n    b()\n    c()", "not found"),
        ("one\n\ttotal = price * 2 \n", "total = price * 3", "line 2 .*\n→total = price \\* 2·"),
        ("text", "", "old_string is empty"),
        ("new", "new", "changes nothing"),
        ("\0\1\2\3" * 50, "a", "binary"),
    ],
)
async def test_edit_that_is_not_certain_changes_nothing(project, before, old, message):
    project.put("f.txt", before)
    with pytest.raises(ToolError, match=message):
        await project.edit("f.txt", old, "new")
    assert project.get("f.txt").decode() == before


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_replace_all(project, ending):
    project.put("f.txt", f"a{ending}a{ending}")
    output = await project.edit("f.txt", "a", "\\1\nb", replace_all=True)
    assert "2 replaced" in output.text
    assert project.get("f.txt").decode() == f"\\1{ending}b{ending}" * 2


async def test_one_symbol_far_from_the_edit_survives_and_foreign_text_is_refused(project):
    before = b"a = 1\n" + b"filler\n" * 60_000 + "// © Acme café\n".encode("cp1252")
    project.put("f.c", before)
    with pytest.raises(ToolError, match="has no '中'"):
        await project.edit("f.c", "a = 1", "中")
    await project.edit("f.c", "a = 1", "é = 1")
    assert project.get("f.c") == b"\xe9" + before[1:]


@pytest.mark.parametrize(
    ("comment", "encoding"), [("открыть файл", "cp1251"), ("파일을 엽니다", "cp949")]
)
async def test_a_code_page_that_is_not_recognised_keeps_its_bytes(project, comment, encoding):
    project.put("f.c", f"a = 1; // {comment}\n".encode(encoding))
    await project.edit("f.c", "a = 1", "a = 2")
    assert project.get("f.c") == f"a = 2; // {comment}\n".encode(encoding)


async def test_stray_bytes_in_utf8_survive(project):
    before = "第一行内容\n".encode() + b"\xff\n" + "第二行\n".encode()
    project.put("f.log", before)
    await project.edit("f.log", "第二行", "末行")
    assert project.get("f.log") == before.replace("第二行".encode(), "末行".encode())


@posix
async def test_mode_and_links_survive(project):
    script, linked = project.put("run.sh", "echo one\n"), project.put("hard", "one, at length\n")
    script.chmod(0o751)
    (project.root / "soft.sh").symlink_to("run.sh")
    os.link(linked, project.root / "twin")
    await project.edit("soft.sh", "one", "two")
    await project.edit("hard", "one, at length", "two")
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("echo two\n", 0o751)
    assert project.get("twin") == b"two\n"
    assert (project.root / "soft.sh").is_symlink()
    assert sorted(os.listdir(project.root)) == ["hard", "run.sh", "soft.sh", "twin"]


@posix
@pytest.mark.parametrize("hard_link", [False, True])
async def test_a_write_that_fails_half_way_loses_nothing(project, hard_link):
    import resource

    path = project.put("f.txt", "keep me\n")
    if hard_link:
        os.link(path, project.root.parent / "twin")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, usual[1]))
    try:
        with pytest.raises(ToolError, match=os.strerror(errno.EFBIG)):
            await project.edit("f.txt", "keep", "x" * 2**21)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (path.read_text(), os.listdir(project.root)) == ("keep me\n", ["f.txt"])


async def test_a_slow_match_is_given_up(project, monkeypatch):
    monkeypatch.setattr(replace, "SEARCH_SECONDS", 0.05)
    project.put("f.txt", "a\r\n" * 500_000 + "b c")
    with pytest.raises(ToolError, match="too long"):
        await project.edit("f.txt", "a\n" * 500 + "b  c", "x")


async def test_a_read_only_file_is_refused(project):
    project.put("f.txt", "a").chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        await project.edit("f.txt", "a", "b")


@pytest.mark.parametrize("size", [1, 100_000])
async def test_write_replaces_only_what_the_model_last_saw(project, size):
    project.put("f.txt", "first\n" + "line\n" * size)
    await project.edit("f.txt", "first", "1st")
    with pytest.raises(ToolError, match="already exists"):
        await project.write("f.txt", "mine")
    await project.read("f.txt")
    project.put("f.txt", "the user's\n" + "line\n" * size)
    await project.edit("f.txt", "user's", "user's own")
    with pytest.raises(ToolError, match="changed since"):
        await project.write("f.txt", "mine")
    await project.read("f.txt")
    await project.edit("f.txt", "own", "very own")
    await project.write("f.txt", "mine")
    await project.write("f.txt", "mine again")
    assert project.get("f.txt") == b"mine again"


@pytest.mark.parametrize(
    ("bom", "encoding"), [("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("", "gbk")]
)
async def test_write_keeps_encoding_bom_and_line_ends(project, bom, encoding):
    project.put("f.txt", f"{bom}本周计划：修复登录\r\n".encode(encoding))
    await project.read("f.txt")
    await project.write("f.txt", "发布\n完成\n")
    assert project.get("f.txt") == f"{bom}发布\r\n完成\r\n".encode(encoding)


async def test_only_a_new_powershell_script_that_needs_a_bom_gets_one(project):
    for name, content in [("a/b.ps1", "'你好'"), ("plain.ps1", "'hi'"), ("c.txt", "你好")]:
        await project.write(name, content)
        assert project.get(name).decode() == "\ufeff" * (name == "a/b.ps1") + content


async def test_preview_is_the_real_diff_and_writes_nothing(project):
    before = "".join(f"line {n}\n" for n in range(1, 21))
    project.put("f.txt", before)
    edit = project.tools["edit"]
    arguments = edit.validate({"file_path": "f.txt", "old_string": "line  10", "new_string": "x"})
    preview = edit.preview(arguments, project.context)
    assert project.get("f.txt").decode() == before
    old = "".join(f"line {n}\n" for n in range(7, 14))
    assert preview == Diff("f.txt", old, old.replace("line 10", "x"), 7)
    assert (await edit.run(arguments, project.context)).diff == preview


@given(before=st.text("ab\n", max_size=40), after=st.text("ab\n", max_size=40))
def test_the_diff_turns_the_old_file_into_the_new(project, before, after):
    project.put("f.txt", before)
    asyncio.run(project.read("f.txt"))
    diff = asyncio.run(project.write("f.txt", after)).diff
    start = len("".join(before.splitlines(keepends=True)[: diff.line - 1]))
    assert before[start:].startswith(diff.old)
    assert before[:start] + diff.new + before[start + len(diff.old) :] == after


async def test_a_mask_goes_back_only_to_the_file_that_holds_its_value(project):
    project.context.secrets.add("API_KEY", "sk-0123456789abcdef")
    project.put(".env", "API_KEY=sk-0123456789abcdef\n")
    shown = await project.read(".env")
    assert "sk-0" not in shown
    await project.write(".env", shown + "A=1\n")
    output = await project.edit(".env", shown, "# key\n" + shown)
    assert project.get(".env") == b"# key\nAPI_KEY=sk-0123456789abcdef\nA=1\n"
    assert "sk-0" not in repr(output)
    with pytest.raises(ToolError, match="does not hold"):
        await project.write("config.txt", shown)
    assert not (project.root / "config.txt").exists()


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("a.py", "x = '\\d'\n", "x = 1\ndef f(:\n"),
        ("a.json", '{"a": 1}', '{"a": 1,\n b}'),
        ("a.toml", "a = 1\n", "a = 1\nb =\n"),
        ("a.yml", "a: !Ref b\n---\nc: ${{ d }}\n", "a: 1\nb: c: d\n"),
        ("a.sh", "if true; then echo; fi\n", "echo\nif true; then echo\n"),
        ("a.js", "const a = <b>c</b>;\n", "let a;\nlet b = (1;\n"),
        ("a.ts", "let a: number = <number>b;\n", "let a;\nlet b: = 1;\n"),
        ("a.go", "package a\nfunc f() {}", "package a\nfunc f( {}\n"),
        ("a.rs", "fn f() {}\n", "fn f() {}\nfn g( {}\n"),
    ],
)
async def test_a_syntax_error_is_reported_when_it_is_introduced(project, name, good, bad, recwarn):
    assert "syntax" not in (await project.write(name, good)).text
    assert "syntax error" in (report := (await project.write(name, bad)).text)
    assert "line 2" in report
    assert "syntax" not in (await project.write(name, "\n" + bad)).text
    assert not recwarn


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tsconfig.json", '{"a": 1, // why\n}'),
        ("a.sh", '[ "$OP" "$L" ] || exit\n'),
        ("a.d.ts", "export default function (): number;\n"),
        ("chart.yaml", "{{- if .a }}\nb: c\n{{- end }}\n"),
        ("a.py", "\ufeff# coding: gbk\nx = '中'\n"),
    ],
)
async def test_no_false_alarm(project, name, content):
    assert (await project.write(name, content)).text == f"Created {name}."


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ('f("说：“你好”。")', 'f("说："你好"。")', 'f("说："再见"。")', 'f("说：“再见”。")'),
        ('a\n\tf("x  y")', 'a\n  f("x y")', 'a\n  f("x y", 1)', 'a\n\tf("x  y", 1)'),
        ("x = 'it'", 'x = "it"', 'x = "it\'s"', 'x = "it\'s"'),
        ("# say “hi”", '# say "hi"', 'print("bye", 1)', 'print("bye", 1)'),
    ],
)
async def test_a_loose_match_respells_only_what_was_changed(project, before, old, new, after):
    project.put("f.txt", before + "\n")
    await project.edit("f.txt", old, new)
    assert project.get("f.txt").decode() == after + "\n"


async def test_a_syntax_check_that_would_take_minutes_is_given_up(project, monkeypatch):
    monkeypatch.setattr(grammars, "SECONDS_TO_PARSE", 0.05)
    assert (await project.write("a.js", "|-" * 50_000)).text == "Created a.js."
