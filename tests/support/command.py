"""Runs the `wattshed` command in this process, which is far quicker than starting one."""

import asyncio
import contextlib
import io
import json
import re
import signal
import sys
import threading
from typing import NamedTuple
from unittest import mock

from tests.support.processes import clean_environment
from wattshed_services.cli import main, remote


class Done(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


class _Capture(io.StringIO):
    """Keeps this thread's output, and passes on that of services that run beside it."""

    def __init__(self, others):
        super().__init__()
        self._others = others
        self._thread = threading.get_ident()

    def write(self, text):
        if threading.get_ident() == self._thread:
            return super().write(text)
        return self._others.write(text)


def run_command(*args, env=None):
    """From an async test, use `command`."""
    with (
        mock.patch.dict("os.environ", clean_environment(**env or {}), clear=True),
        # Logs and traces are set up for a whole process, and this one is pytest's.
        mock.patch.object(remote, "_observe"),
        contextlib.redirect_stdout(_Capture(sys.stdout)) as out,
        contextlib.redirect_stderr(_Capture(sys.stderr)) as err,
    ):
        try:
            main([str(arg) for arg in args])
        except SystemExit as end:
            return Done(end.code, out.getvalue(), err.getvalue())


async def command(server, *args):
    """Run one command on a test's nats-server, while the test's services keep running."""
    return await asyncio.to_thread(run_command, *args, env={"WATTSHED_NATS": server.url})


@contextlib.contextmanager
def not_ignoring(number):
    """A process started here hears a signal that we may ignore, as under nohup or `&`."""
    before = signal.signal(number, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(number, before)


def transcript(text):
    """Lines of output, less what differs from run to run: the uid in a replica's id, and times."""
    text = re.sub(r"[0-9a-f]{12}(?=-\d)", "x" * 12, text)
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d [^\s;]+", "TIME", text).splitlines()
