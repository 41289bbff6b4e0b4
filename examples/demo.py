"""Wattshed in under a minute: the real services and commands, on a small simulated hall.

Run it with `make demo`. It stops with an error if a step does not do what the story says.
"""

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

WATTSHED = Path(sys.executable).with_name("wattshed")
HALL = Path(__file__).with_name("hall.yaml")
CONTROLLED = HALL.with_name("controlled.yaml")
TRAIN = "place train --shards 2 --gpus 8"
REFUSED = 1


def story() -> None:
    chapter(
        "The hall",
        "Three racks, each with three servers of eight H100s. A rack's feed carries 15 kW, and "
        "Wattshed keeps a tenth of that in hand. With every card busy, a rack would draw 19.5 kW.",
    )
    show("nodes")

    chapter("Replicas spread across racks", "So the loss of one rack takes only one of them.")
    show("place llama --replicas 3 --gpus 4 --cpus 16 --memory 256GiB")
    expect(racks_of("llama") == ["r1", "r2", "r3"], "one replica of llama in each rack")

    chapter(
        "A rack is held",
        "From the moment that the command returns, nothing new goes there. What runs there stays.",
    )
    show("facility hold rack:r2 --reason 'coolant leak' --who ops --id leak")
    show("place embed --replicas 2 --gpus 0.5")
    expect(racks_of("embed") == ["r1", "r3"], "embed outside the held rack")
    expect(("held", "rack:r2") in reasons_of("embed"), "the hold in embed's explanation")

    chapter(
        "A reading refuses a shard",
        "A training job needs two whole servers, and by the plan r1 and r3 have the watts for one "
        "each. Then r1's meter reports a load that nobody declared.",
    )
    expect(ask(f"{TRAIN} --dry-run")[0]["accepted"], "room for train before the reading")
    show("power push --domain rack:r1 --watts 10kW")
    show(TRAIN, status=REFUSED)
    expect(("power_cap", "rack:r1") in reasons_of("train"), "r1's cap in train's refusal")
    show("facility")

    chapter(
        "The reading goes stale",
        "The meter falls silent. This hall trusts a reading for ten seconds and then goes back to "
        "the plan; a site can instead keep counting it, or close the rack.",
    )
    wait_until(lambda: any(meter["stale"] for meter in ask("meters")), "the reading to go stale")
    show("meters")
    show(TRAIN)
    expect(racks_of("train") == ["r1", "r3"], "a shard of train in r1 and in r3")
    show("facility")

    chapter(
        "An urgent job takes its watts from another node",
        "The leak is mended, and r2 has the watts for one more whole server. A sweep that may be "
        "preempted takes them. Then an urgent job wants another server there. Its cards are free, "
        "but the rack's watts are not.",
    )
    show("facility release rack:r2")
    first, second = idle_nodes("r2")
    show(f"place sweep --gpus 8 --selector node={first} --queue --preemptible")
    show(f"place urgent --gpus 8 --selector node={second} --queue --priority 10")
    expect(ask("explain sweep")["replicas"][0]["preempted_by"] == "urgent", "sweep's preemption")
    show("queue")

    chapter(
        "The sweep stops, and waits its turn",
        "Wattshed only asks. The watts pass to the urgent job when the sweep's controller reports "
        "that it has stopped, so the rack is never over its limit.",
    )
    show("stopped sweep")
    show(f"place urgent --gpus 8 --selector node={second} --queue --priority 10 --wait")
    expect(racks_of("urgent") == ["r2"], "urgent in r2")
    expect(("power_cap", "rack:r2") in reasons_of("sweep"), "sweep to wait for r2's watts")
    show("queue")


def story_of_control() -> None:
    chapter(
        "Every card runs under the cap",
        "Here is one such rack again, with power control. By admission alone it would run 15 of "
        "its 24 cards. Now all of them run, each under a limit that its host enforces.",
    )
    show("place train --shards 3 --gpus 8 --preemptible")
    wait_until(lambda: limits_of("train") == {450}, "every card at 450 W")
    show("nodes")

    chapter(
        "The cap is cut by a fifth, and nothing stops",
        "The grid asks for less. Limits come down first, and work would be stopped only if their "
        "floors did not fit.",
    )
    cut = "facility cap rack:r1 --percent 80 --until 2h --reason 'grid event'"
    show(f"{cut} --dry-run")
    show(cut)
    wait_until(lambda: limits_of("train") == {337}, "every card at 337 W")
    show("facility")
    expect(ask("explain train")["replicas"][0]["state"] == "placed", "train to go on")


def what_next() -> None:
    wattshed, hall = os.path.relpath(WATTSHED), os.path.relpath(HALL)
    workloads = os.path.relpath(HALL.with_name("workloads.yaml"))
    chapter("Your turn", "Everything is stopped again. To play with the same hall:")
    for line in (
        f"{wattshed} up --cluster {hall}",
        paint("# then, in another terminal:", "2"),
        f"{wattshed} place -f {workloads}",
        f"{wattshed} facility hold rack:r1 --drain",
        f"{wattshed} facility",
        f"{wattshed} --help",
    ):
        print(f"  {line}")


def racks_of(workload: str) -> list[str]:
    racks = {node["name"]: node["labels"]["rack"] for node in ask("nodes")}
    replicas = ask(f"explain {workload}")["replicas"]
    return sorted(racks[shard["node"]] for replica in replicas for shard in replica["shards"])


def idle_nodes(rack: str) -> list[str]:
    nodes = ask(f"nodes --domain rack:{rack}")
    return [node["name"] for node in nodes if not any(card["workloads"] for card in node["gpus"])]


def reasons_of(workload: str) -> set[tuple[str, str | None]]:
    return {(why["reason"], why["domain"]) for why in ask(f"explain {workload}")["rejections"]}


def limits_of(workload: str) -> set[float]:
    shards = ask(f"explain {workload}")["replicas"][0]["shards"]
    return {card["limit_watts"] for shard in shards for card in shard["gpus"]}


def wait_until(has_happened: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + 30
    while not has_happened():
        expect(time.monotonic() < deadline, what)
        time.sleep(0.5)


def chapter(title: str, text: str) -> None:
    print(f"\n{paint(title, '1')}\n{textwrap.fill(text, 88)}\n")


def show(command: str, status: int = 0) -> None:
    """Type a command, and let it print."""
    print(paint(f"$ wattshed {command}", "36"), flush=True)
    got = subprocess.run([WATTSHED, *shlex.split(command)]).returncode
    expect(got == status, f"exit status {status}, not {got}")
    print(flush=True)


def ask(command: str) -> Any:
    done = subprocess.run([WATTSHED, *shlex.split(command), "-o", "json"], stdout=subprocess.PIPE)
    expect(done.returncode <= REFUSED and bool(done.stdout), f"an answer to `{command}`")
    return json.loads(done.stdout)


def expect(happened: bool, what: str) -> None:
    if not happened:
        sys.exit(f"The demo failed: it expected {what}.")


def paint(text: str, code: str) -> str:
    plain = os.environ.get("NO_COLOR") or not sys.stdout.isatty()
    return text if plain else f"\x1b[{code}m{text}\x1b[0m"


@contextlib.contextmanager
def simulated_hall(cluster: Path) -> Iterator[None]:
    """`wattshed up` on a free port. It keeps its state in a temporary folder, and removes it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    for variable in [name for name in os.environ if name.startswith("WATTSHED_")]:
        del os.environ[variable]  # the demo must never touch a real cell
    argv = [WATTSHED, "up", "--cluster", cluster, "--port", str(port), "-o", "json"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as up:
        try:
            ready = up.stdout.readline()
            if not ready:
                sys.exit(f"The demo could not start:\n{up.stderr.read()}")
            os.environ["WATTSHED_NATS"] = json.loads(ready)["nats"]
            yield
        finally:
            up.terminate()
            up.wait()


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    print("Starting NATS, discovery, telemetry, facility and the allocator...", flush=True)
    with simulated_hall(HALL):
        story()
    with simulated_hall(CONTROLLED):
        story_of_control()
    what_next()


if __name__ == "__main__":
    main()
