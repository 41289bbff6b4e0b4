"""What `place --wait` and `run` do and say while their workloads are in line."""

import contextlib
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from wattshed.messages import Decision
from wattshed.units import counted
from wattshed_services.cli.decisions import word_some
from wattshed_services.cli.output import note
from wattshed_services.cli.times import word_time

if TYPE_CHECKING:
    from wattshed import Client

_TOLD = 10
_OF_OTHER_NODES = ("selector", "node_lost", "too_few_nodes")


async def wait_for_all(client: "Client", decisions: list[Decision]) -> None:
    """Replace each decision that waits, in the list, by the one with which it leaves the line."""
    waiting = {decision.workload: decision for decision in decisions if decision.waiting}
    if not waiting:
        return
    left: dict[str, Decision] = {}
    for decision in list(waiting.values())[:_TOLD]:
        note(word_wait(decision, [why.message for why in decision.rejections]))
    if len(waiting) > _TOLD:
        note(f"and {len(waiting) - _TOLD:,} more wait")
    try:
        async with contextlib.aclosing(client.starts(waiting.values())) as starts:
            async for decision in starts:
                left[decision.workload] = decision
    finally:
        decisions[:] = [left.get(decision.workload, decision) for decision in decisions]
        if still := [name for name in waiting if name not in left]:
            note(_word_left_behind(still))


def word_wait(decision: Decision, reasons: Sequence[str]) -> str:
    facts = [f"{decision.workload} waits"]
    if waiting := decision.waiting:
        facts.append(f"number {waiting.position:,} in line")
        if waiting.victims:
            return f"{facts[0]} for {word_some(waiting.victims)} to stop"
        if waiting.expected_start:
            facts.append(f"expected to start {word_time(waiting.expected_start)}")
    return ": ".join([", ".join(facts), *reasons[:1]])


def reasons_on_one_node(decision: Decision) -> list[str]:
    """Of a workload that selects one node, for which all the others are passed over."""
    here = [why for why in decision.rejections if why.reason not in _OF_OTHER_NODES]
    if not any(why.nodes or why.reason in ("quota", "reserved") for why in here):
        return ["no live node has that name; start `wattshed serve discovery` here, or give --node"]
    return [why.message for why in here]


def _word_left_behind(names: Sequence[str]) -> str:
    if len(names) == 1:
        release = shlex.join(["wattshed", "release", *["--"] * names[0].startswith("-"), names[0]])
        return f"{names[0]} stays in line, and will start; `{release}` takes it out"
    return (
        f"{counted(len(names), 'workload')} stay in line, and will start: {word_some(names)}; "
        "`wattshed release NAME` takes one out"
    )
