"""An agent with no library of Wattshed's: it speaks for one node, and obeys power limits.

python examples/agent.py
wattshed nodes; wattshed meters
"""

import asyncio
import itertools
import json
import os

import nats

NODE = "gpu1"  # in a subject, a name with dots is percent-encoded: gpu1%2Eexample%2Eorg
LEAST_WATTS, MOST_WATTS = 40, 72
CARDS = [
    {"id": f"GPU-{n}", "model": "NVIDIA L4", "memory_bytes": 24 << 30}
    | {"limit_watts": MOST_WATTS, "limit_range_watts": [LEAST_WATTS, MOST_WATTS]}
    for n in range(2)
]
INVENTORY = {
    "node": NODE,
    "labels": {"rack": "r1"},
    "agents": [{"id": NODE, "cpus": 32, "memory_bytes": 256 << 30, "gpus": CARDS}],
}


def read_watts() -> float:
    return 480  # your meter goes here


class Limits:
    """The cards' power limits. These are made up; yours are read and set through the driver."""

    def __init__(self) -> None:
        self.revision = 0
        self.watts = {card["id"]: MOST_WATTS for card in CARDS}

    def obey(self, command: dict) -> None:
        if command["revision"] <= self.revision:
            return  # late, or repeated
        # A real agent stores the command on disk here, and sets it again after a restart.
        valid = {
            card: watts
            for card, watts in command["limits"].items()
            if card in self.watts and LEAST_WATTS <= watts <= MOST_WATTS
        }
        for card in sorted(valid, key=lambda card: valid[card] - self.watts[card]):  # cuts first
            self.watts[card] = valid[card]
        self.revision = command["revision"]  # last, so that no report has it with older limits

    def report(self) -> dict:
        """Each limit as it is read back. Add the card's draw as `watts`, if you know it."""
        cards = [{"id": card, "limit_watts": watts} for card, watts in self.watts.items()]
        return {"node": NODE, "revision": self.revision, "cards": cards}


async def main() -> None:
    url = os.environ.get("WATTSHED_NATS", "nats://127.0.0.1:4222")
    bus = await nats.connect(url, max_reconnect_attempts=-1)
    limits = Limits()

    async def publish(subject: str, message: dict) -> None:
        # Nothing is queued in an outage: an old reading would arrive looking new.
        if bus.is_connected:
            await bus.publish(f"wattshed.v1.{subject}.{NODE}", json.dumps(message).encode())

    async def report(_roll_call: object = None) -> None:
        await publish("inventory", INVENTORY)
        await publish("power.node", {"node": NODE, "watts": read_watts()})
        await publish("cards", limits.report())

    async def obey(message: nats.aio.msg.Msg) -> None:
        limits.obey(json.loads(message.data))
        await publish("cards", limits.report())

    await bus.subscribe(f"wattshed.v1.limits.{NODE}", cb=obey)
    await bus.subscribe("wattshed.v1.roll_call", cb=report)  # a new allocator asks at once
    for second in itertools.count():
        if second % 5 == 0:
            await report()  # the inventory is also the node's heartbeat
        else:
            await publish("cards", limits.report())
        await asyncio.sleep(1)


if __name__ == "__main__":
    asyncio.run(main())
