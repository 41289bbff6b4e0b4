"""Pods bound a second through the gate, against the same control plane with no gate.

Each run has a new control plane with 500 nodes of eight cards, in capped racks of four. Sixteen
clients create 2,000 pods of two cards, and the clock runs from the first creation to the last
binding. The target is for the stock scheduler, which makes at most 50 requests a second.
"""

import asyncio
import contextlib
import json
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

from benchmarks import report
from benchmarks.data import NoData
from benchmarks.speed_ratios import Ratio, judge
from tests.support.control_plane import PROGRAMS, ControlPlane
from tests.support.kubernetes import PODS, Kube
from tests.support.manifests import pod
from tests.support.processes import WATTSHED, NatsServer, Process
from tests.support.waiting import eventually
from wattshed import Client

NODES, COUNT, CLIENTS = 500, 2_000, 16
UNTHROTTLED = "--kube-api-qps=5000", "--kube-api-burst=5000"


def run() -> list[str]:
    if not PROGRAMS.exists():
        raise NoData("it needs the control plane that `make test-kubernetes` installs")
    ratios = []
    for scheduler in report.progress(("stock", "unthrottled"), "scheduler"):
        flags = UNTHROTTLED if scheduler == "unthrottled" else ()
        ungated, gated = (_rate(flags, is_gated=is_gated) for is_gated in (False, True))
        figures = f"{gated:.0f} pods/s", f"{ungated:.0f} with no gate", gated / ungated
        ratios.append(Ratio(f"Binding, {scheduler} scheduler", *figures, at_least=0.5))
    stock, unthrottled = ratios
    report.table(["What", "Figure", "Against"], [unthrottled[:3]])
    return judge([stock])


def _rate(scheduler_flags: Iterable[str], *, is_gated: bool) -> float:
    with tempfile.TemporaryDirectory() as folder, ControlPlane(folder, scheduler_flags) as plane:
        return asyncio.run(_measure(plane, is_gated))


async def _measure(plane: ControlPlane, is_gated: bool) -> float:
    kube = Kube(plane)
    async with kube.http, contextlib.AsyncExitStack() as stack:
        await _each(lambda i: kube.add_node(f"n{i}", f"r{i // 4}"), NODES)
        if is_gated:
            await _start_cell(plane.folder, plane.kubeconfig, stack)
        started = time.perf_counter()
        await asyncio.gather(
            _each(lambda i: kube.create(pod(f"p{i}", 2, gated=is_gated)), COUNT), _all_bound(kube)
        )
        return COUNT / (time.perf_counter() - started)


async def _each(do: Callable[[int], Awaitable[None]], count: int) -> None:
    numbers = iter(range(count))

    async def work() -> None:
        for number in numbers:
            await do(number)

    await asyncio.gather(*(work() for _ in range(CLIENTS)))


async def _all_bound(kube: Kube) -> None:
    bound, query = set(), {"watch": True, "fieldSelector": "spec.nodeName!="}
    while True:  # the server ends a watch that falls behind, and the next begins with all there is
        async with kube.http.stream("GET", PODS, params=query) as watch:
            async for line in watch.aiter_lines():
                bound.add(json.loads(line)["object"]["metadata"]["name"])
                if len(bound) == COUNT:
                    return


async def _start_cell(folder: Path, kubeconfig: Path, stack: contextlib.AsyncExitStack) -> None:
    server = NatsServer(folder / "nats").start()
    stack.callback(server.kill)
    for words in (["allocator"], ["facility"], ["kubernetes", "--kubeconfig", kubeconfig]):
        log, env = folder / f"wattshed-{words[0]}.log", {"WATTSHED_NATS": server.url}
        stack.callback(Process([WATTSHED, "serve", *words], log, env).start().kill)
    async with Client(server.url, timeout=120) as client:
        budgets = {f"rack:r{number}": {"cap_watts": "15kW"} for number in range(NODES // 4)}
        await client.apply({"budgets": budgets})

        async def all_heard() -> bool:
            return len(await client.nodes()) == NODES

        await eventually(all_heard, 120)
        await client.place({"name": "ready", "cpus": 1}, dry_run=True)
