"""The library runs in other people's programs, and must leave them as they were."""

import subprocess
import sys

from tests.support.processes import clean_environment

PROGRAM = """
import asyncio, contextlib, gc, logging, random, signal, sys, threading, warnings
import nats, structlog
from opentelemetry import propagate, trace

def nats_py():
    modules = [module for name, module in sys.modules.items() if name.split(".")[0] == "nats"]
    owners = [*modules, nats.NATS, nats.protocol.parser.Parser]
    return {(owner, name): value for owner in owners for name, value in vars(owner).items()}

def settings():
    return {
        "structlog": (structlog.is_configured(), structlog.get_config()),
        "logging": (logging.root.level, list(logging.root.handlers), logging.getLoggerClass()),
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "tracing": (trace.get_tracer_provider(), propagate.get_global_textmap()),
        "random": random.getstate(),
        "warnings": list(warnings.filters),
        "threads": threading.active_count(),
        "tasks": asyncio.all_tasks(),
    }

async def main():
    theirs, before = nats_py(), settings()
    from wattshed import Client, Unavailable

    async with Client(sys.argv[1], timeout=0.2) as client:
        with contextlib.suppress(Unavailable):  # after some retries, as no allocator runs
            await client.place({"name": "a", "gpus": "1"})
        other = nats.NATS()
        if type(other._ps) is not nats.protocol.parser.Parser:
            print("another client's parser")
    await asyncio.sleep(0)
    now, after = nats_py(), settings()
    print(*(key for key in theirs if now[key] is not theirs[key]), end="")
    print(*(key for key in before if after[key] != before[key]), end="")
    print(*{"wattshed_services", "yaml", "opentelemetry.sdk"} & set(sys.modules), end="")

asyncio.run(main())
"""


def run(program, *args):
    argv = [sys.executable, "-c", program, *args]
    done = subprocess.run(argv, env=clean_environment(), capture_output=True, text=True)
    return done.stdout, done.stderr


def test_importing_and_using_the_client_changes_nothing_else_in_the_process(nats_server):
    assert run(PROGRAM, nats_server.url) == ("", "")


def test_a_users_program_that_set_up_no_logging_keeps_its_standard_output():
    program = (
        "from wattshed._transport.logs import guest_logger\n"
        "guest_logger('wattshed').info('quiet')\n"
        "guest_logger('wattshed').warning('reconnecting', cause='gone')"
    )
    assert run(program) == ("", "event='reconnecting' cause='gone'\n")
