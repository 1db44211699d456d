import base64
import os
import re
import struct
import subprocess
import sys
import tracemalloc
import unicodedata

import pytest

from finback.core.effects import Grants
from finback.core.errors import ConfigError, ToolError
from finback.host.text import decode, read_text

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
SAVED = [
    ("名称 = 测试\n", "utf-8"),
    ("名称 = 测试\n", "utf-8-sig"),
    ("名称 = 测试\n", "utf-16"),
    ("name = test\n", "utf-16-le"),
    ("名称 = 测试\n", "utf-32"),
    ("# 配置\nmodel = 'x'\n", "gbk"),
    ("int b;\n" * 900 + "int a; // 默认值\n", "gbk"),
    ("the user’s “name” is José\n", "cp1252"),
    ("int a; // 打开编辑器\n", "gbk"),
    ("int a; // 依赖\n", "gbk"),
    ("x = 1  # 请安装\n", "gbk"),
    ("int a; // déjà\n", "cp1252"),
    ("int a; // открыть файл с настройками\n", "cp1251"),
    ("int a; // 설정 파일을 열고 기본값을 읽습니다\n" * 2, "cp949"),
    ("int b;\n" * 900 + "int a; // 開啟編輯器\n", "big5"),
    ("int b;\n" * 900 + "int a; // 初期化する\n", "cp932"),
    ("a.c:3: \x1b[31m找不到文件\x1b[0m\n", "gbk"),
]


@pytest.mark.parametrize(("text", "encoding"), SAVED, ids=[e for _, e in SAVED])
async def test_a_file_reads_the_same_however_it_was_saved(project, text, encoding):
    path = project.put("f.txt", text.replace("\n", "\r\n").encode(encoding))
    assert await project.read("f.txt") == read_text(path) == text


def test_plain_utf8_is_read_without_the_detector_wherever_a_block_ends(project):
    project.put("f.txt", "\ufeff" + "订单\n" * 100_000)
    code = (
        "import asyncio, sys; from finback.tools import file_tools\n"
        "from finback.agent.tool import ToolContext\n"
        "print(asyncio.run(file_tools('.')[0]('f.txt', 70_000, 1, context=ToolContext())).text)\n"
        "print('chardet' in sys.modules)"
    )
    command = [sys.executable, "-X", "utf8", "-c", code]
    lines = subprocess.check_output(command, cwd=project.root).decode().splitlines()
    assert (lines[0], lines[-1]) == ("订单", "False")


@pytest.mark.parametrize(
    "data",
    [
        "# Größe der Änderung\n".encode() * 8 + b"caf\xe9\n",
        ("这是项目的说明".encode()[:8] + b"\n") * 3,
        "\ufeffplain\n".encode() + b"caf\xe9\n",
        ("无法连接到服务器，请检查网络设置后重试".encode()[:40] + b"\n") * 100,
    ],
)
def test_utf8_with_stray_bytes_is_still_utf8(data):
    assert decode(data) == data.decode("utf-8-sig", "replace")


def test_decode_survives_a_cut_anywhere():
    data = "编译失败，请检查配置".encode()
    assert "失败，请检查" in decode(data[1:-1])
    assert isinstance(decode(bytes(range(256))), str)


def test_read_text_names_the_file_and_the_cause(project):
    cases = {
        project.root / "gone": "No such file",
        project.put("big", "x" * 200): "over the limit",
        project.put("binary", PNG): "not a text file",
    }
    for path, cause in cases.items():
        with pytest.raises(ConfigError, match=f"{path.name}.*{cause}"):
            read_text(path, limit=100)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gbk"])
async def test_pages_add_up_to_the_file(project, encoding):
    text = "".join(f"第{n}行{'订单的总金额' * (n % 9)}\n" for n in range(9000))
    project.put("f.txt", text.replace("\n", "\r\n").encode(encoding))
    pages, offset = [], 1
    while footer := re.search(
        r"\[Lines .*offset=(\d+)\]$", page := await project.read("f.txt", offset=offset)
    ):
        pages.append(page[: footer.start()])
        offset = int(footer[1])
    assert len(pages) > 3
    assert "".join([*pages, page]) == text


async def test_offset_and_limit(project):
    project.put("f.txt", "a\nb\nc\nd")
    assert (
        await project.read("f.txt", offset=2, limit=2) == "b\nc\n[Lines 2-3 of 4. Next: offset=4]"
    )
    assert await project.read("f.txt", offset=4, limit=1) == "d"
    project.put("g.txt", "a\nb\n")
    assert await project.read("g.txt", limit=2) == "a\nb\n"
    for name, offset, lines in [("f.txt", 5, 4), ("g.txt", 3, 2)]:
        with pytest.raises(ToolError, match=f"there are {lines} lines"):
            await project.read(name, offset=offset)
    assert await project.read(project.put("empty", "")) == "[Empty]"


async def test_a_huge_line_is_cut_in_bounded_memory_and_not_inside_a_secret(project):
    project.context.secrets.add("KEY", "sk-0123456789abcdef")
    project.put("f.txt", "x" * 7990 + "sk-0123456789abcdef" + "y" * 30_000_000 + "\nnext\n")
    tracemalloc.start()
    first, second = await project.read("f.txt"), await project.read("f.txt", offset=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "sk-0" not in first
    assert first.endswith("Next: offset=2]")
    assert (second, peak < 8_000_000) == ("next\n", True)


async def test_a_folder_is_listed(project):
    project.put("src/a.py", "")
    project.put("b.txt", "")
    assert await project.read(".") == "b.txt\nsrc/"


@posix
async def test_what_is_not_a_regular_text_file_is_refused(project):
    os.mkfifo(project.root / "pipe")
    project.put("a.bin", b"\0\1\2" * 100)
    for call in (project.read("pipe"), project.write("pipe", "x"), project.grep("x", path="pipe")):
        with pytest.raises(ToolError, match="Not a regular file"):
            await call
    with pytest.raises(ToolError, match="binary file of 300 bytes"):
        await project.read("a.bin")


async def test_images_are_known_by_content_and_held_to_the_limits(project):
    project.put("shot.txt", PNG)
    (image,) = (await project.call("read", file_path="shot.txt")).images
    assert (image.media_type, image.data) == ("image/png", PNG)
    assert await project.read(project.put("fake.png", "GIF89a is a format")) == "GIF89a is a format"
    wide = PNG[:16] + struct.pack(">I", 9000) + PNG[20:]
    for data, message in [(wide, "9000x1"), (PNG[:40], "damaged"), (PNG + bytes(2**25), "32 MiB")]:
        with pytest.raises(ToolError, match=message):
            await project.read(project.put("a.png", data))


async def test_names_that_are_nearly_right(project):
    project.put(unicodedata.normalize("NFD", "résumé/café.txt"), "found")
    project.put("Shot 9.41\u202fAM.txt", "found")
    project.put("src/settings.py", "found")
    for name in ("résumé/café.txt", "Shot 9.41 AM.txt", "[src/settings.py](http://settings.py)"):
        assert await project.read(name) == "found"
    for name in ("src/setings.py", "settings.py", "lib/settings.py"):
        with pytest.raises(ToolError, match=r"does not exist\. Nearest: src/settings\.py"):
            await project.read(name)


@posix
async def test_paths_outside_need_a_grant(project):
    outside = project.root.parent / "project-other"
    outside.mkdir()
    (outside / "f.txt").write_text("private")
    (project.root / "link").symlink_to(outside)
    (project.root / "dangling").symlink_to(outside / "new.txt")
    calls = [
        project.read("../project-other/f.txt"),
        project.read("link/f.txt"),
        project.edit("link/f.txt", "private", "x"),
        project.write("dangling", "x"),
        project.grep("private", path="link"),
        project.glob("../*/*.txt"),
        project.glob(f"{outside}/*"),
    ]
    for call in calls:
        with pytest.raises(ToolError, match="outside the workspace"):
            await call
    read = project.tools["read"]
    assert read.effects(read.validate({"file_path": "link/f.txt"})).reads == (outside / "f.txt",)
    project.context.grants = Grants(read=(outside,))
    assert await project.read("link/f.txt") == "private"
    with pytest.raises(ToolError, match="outside the workspace"):
        await project.write("link/f.txt", "x")
    project.context.grants = Grants(write=(outside / "f.txt",))
    await project.write("link/f.txt", "x")
    assert {p.name: p.read_text() for p in outside.iterdir()} == {"f.txt": "x"}
