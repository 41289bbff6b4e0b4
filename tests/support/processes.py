"""Real processes on loopback: nats-server, and the `wattshed` command."""

import atexit
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from signal import SIGTERM

BIN = Path(sys.executable).parent
WATTSHED = str(BIN / "wattshed")

_MOST_RESERVED = 128
_reserved = []


def free_port():
    """A port that refuses connections until the test's own server listens on it.

    It stays bound, so the kernel gives it to nobody else while that server starts or restarts.
    Linux lets a listener share it, as both set SO_REUSEADDR; elsewhere it must be let go.
    """
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    port = holder.getsockname()[1]
    _reserved.append(holder)
    _release_ports(keep=_MOST_RESERVED if sys.platform == "linux" else 0)
    return port


@atexit.register
def _release_ports(keep=0):
    while len(_reserved) > keep:
        _reserved.pop(0).close()


def clean_environment(**extra):
    """The environment without settings that would point a process at someone's real bus."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("WATTSHED_", "OTEL_"))}
    return kept | extra


class Process:
    """A child that can be killed, frozen and started again. Its output goes to `log`."""

    def __init__(self, argv, log, env=None):
        self.argv = [str(word) for word in argv]
        self.log = Path(log)
        self.env = clean_environment(**env or {})
        self.child = None

    def start(self):
        with self.log.open("ab") as output:
            self.child = subprocess.Popen(
                self.argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=self.env
            )
        return self

    def signal(self, number):
        self.child.send_signal(number)

    def stop(self, number=SIGTERM):
        """The exit status."""
        self.signal(number)
        self.signal(signal.SIGCONT)
        try:
            return self.child.wait(20)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self):
        return self.stop(signal.SIGKILL)

    def output(self):
        return self.log.read_text(errors="replace")


class NatsServer(Process):
    """nats-server with JetStream. `WATTSHED_TEST_NATS_SERVER` names another binary to test."""

    def __init__(self, folder, config="", jetstream=""):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.ports = None
        self.configure(config, jetstream)
        binary = os.environ.get("WATTSHED_TEST_NATS_SERVER") or shutil.which(
            "nats-server", path=f"{BIN}{os.pathsep}{os.environ['PATH']}"
        )
        assert binary, "nats-server is missing: run `make setup`"
        argv = [binary, "-c", self.folder / "nats.conf", "--ports_file_dir", self.folder]
        super().__init__(argv, self.folder / "nats.log")

    def configure(self, config="", jetstream=""):
        """`WATTSHED_TEST_JETSTREAM` adds to the jetstream block, as in `sync_interval: always`."""
        more = os.environ.get("WATTSHED_TEST_JETSTREAM", "")
        (self.folder / "nats.conf").write_text(
            f'listen: "127.0.0.1:{self.port}"\n'
            f'jetstream {{\nstore_dir: "{self.folder}"\n{jetstream}\n{more}\n}}\n{config}\n'
        )

    def start(self):
        """It returns once this very process says that it holds its ports."""
        self.ports = None
        super().start()
        deadline = time.monotonic() + 30
        while True:
            with contextlib.suppress(StopIteration, ValueError):
                told = next(self.folder.glob(f"*_{self.child.pid}.ports"))
                self.ports = json.loads(told.read_text())
                return self
            if self.child.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise AssertionError(self.output())
            time.sleep(0.01)
