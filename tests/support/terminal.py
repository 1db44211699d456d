"""The real program in a real pseudo-terminal, read through a terminal emulator."""

import fcntl
import os
import re
import select
import struct
import subprocess
import sys
import termios
import time

import pyte

ENTER, ESC, TAB, SHIFT_TAB, BACKSPACE = "\r", "\x1b", "\t", "\x1b[Z", "\x7f"
UP, DOWN, LEFT = "\x1b[A", "\x1b[B", "\x1b[D"
PATIENCE = 40
_OWN_THE_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY); "
    "os.execvp(sys.argv[1], sys.argv[1:])"
)


def ctrl(letter):
    return chr(ord(letter) & 0x1F)


class Emulator(pyte.Screen):
    """Keeps the rows that scroll off the top."""

    def __init__(self, columns, lines):
        super().__init__(columns, lines)
        self.scrollback = []

    def row(self, y):
        return "".join(self.buffer[y][x].data for x in range(self.columns)).rstrip()

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self.row(0))
        super().index()


class Terminal:
    def __init__(self, folder, *arguments, env=None, columns=100, rows=30, program=None):
        self.master, self.slave = os.openpty()
        self.screen = Emulator(columns, rows)
        self.stream = pyte.ByteStream(self.screen)
        self.raw = bytearray()
        self.resize(columns, rows)
        self.modes_at_start = self.modes
        program = program or [sys.executable, "-m", "finback"]
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-c", _OWN_THE_TERMINAL, *program, *arguments],
            cwd=folder,
            env={**os.environ, "TERM": "xterm-256color", **(env or {})},
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            start_new_session=True,
        )

    @property
    def modes(self):
        return termios.tcgetattr(self.slave)

    @property
    def text(self):
        """The scrollback and the screen."""
        rows = map(self.screen.row, range(self.screen.lines))
        return "\n".join([*self.screen.scrollback, *rows]).rstrip()

    @property
    def caret_row(self):
        return self.screen.row(self.screen.cursor.y)

    @property
    def in_mid_frame(self):
        """Half a frame has been read, so the caret and the rows may be anywhere."""
        begun, ended = (self.raw.rfind(b"\x1b[?2026" + mark) for mark in (b"h", b"l"))
        return (begun > ended or self.screen.cursor.hidden) and self.process.poll() is None

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def read(self, seconds=0.01):
        while select.select([self.master], [], [], seconds)[0]:
            self.raw += (data := os.read(self.master, 1 << 16))
            self.stream.feed(data)
            seconds = 0

    def press(self, keys):
        data = keys.encode()
        while data:
            data = data[os.write(self.master, data[:1024]) :]
            self.read(0)

    def paste(self, text):
        self.press(f"\x1b[200~{text}\x1b[201~")

    def until(self, condition, what="a condition"):
        deadline = time.monotonic() + PATIENCE
        while self.in_mid_frame or not condition():
            assert time.monotonic() < deadline, f"Waited for {what}:\n{self.text}"
            self.read()

    def wait(self, text, count=1):
        self.until(lambda: self.text.count(text) >= count, repr(text))

    def type(self, text):
        self.press(text)
        self.until(lambda: self.caret_row.endswith(text.rstrip()[-10:]), f"the echo of {text!r}")

    def send(self, text):
        self.type(text)
        self.press(ENTER)
        self.until(lambda: not self.caret_row.endswith(text), "the prompt to clear")

    def ask(self, text):
        """Send a message and wait for its receipt."""
        done = self.receipts
        self.send(text)
        self.wait_for_receipt(done + 1)

    @property
    def receipts(self):
        return len(re.findall(r"▏ \d.*[$¥]\d", self.text))

    def wait_for_receipt(self, count=1):
        self.until(lambda: self.receipts >= count, f"receipt {count}")

    def choose(self, title, number):
        self.until(lambda: "❯" in self.text.partition(title)[2], f"the question {title!r}")
        self.press(str(number))

    def exit_code(self):
        self.until(lambda: self.process.poll() is not None, "the exit")
        self.read(0)
        return self.process.returncode

    def close(self):
        if self.process.poll() is None:
            self.process.terminate()
            try:
                self.exit_code()
            finally:
                self.process.kill()
        os.close(self.master)
        os.close(self.slave)
