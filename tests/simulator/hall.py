"""The simulated building: three racks of two hosts, each rack on two PDUs."""

from msgspec.structs import replace

from tests.support.engine import node
from wattshed import Budget, Facility, Quota, Team

NODES = [f"n{i}" for i in range(6)]
SLICED = "n5"
PROFILE = "2g.20gb"
HELD = ["rack:r0", "rack:r1", "rack:r2", "pdu:p1", "node:n0", "node:n3", "node:n4"]
METERED = {"row:w": 13_000, "pdu:p0": 6_000, "pdu:p1": 4_000, "node:n0": 2_500, "node:n3": 2_500}
METERED |= {f"rack:r{i}": 5_000 for i in range(3)}
"""The most that each meter reads, when it is right."""

_RANGE = [200, 700]

TEAMS = {
    "a": Team(guarantee=Quota(gpus=4), limit=Quota(gpus=10), weight=2),
    "b": Team(guarantee=Quota(watts=2_800), limit=Quota(watts=7_000)),
    "c": Team(),
}
FACILITY = Facility(
    teams=TEAMS,
    reserve_after=5,
    shed_lead=3,
    measured_fresh=10,
    meter_lag=2,
    lost_after=7,
    replace_after=2,
    budgets={
        **{f"rack:r{i}": Budget(5_500, other_watts=100) for i in range(3)},
        "pdu:p0": Budget(6_000),
        "pdu:p1": Budget(7_000),
        "row:w": Budget(14_000),
    },
)


def settings(rng):
    """Most seeds have power control: of the row, of two racks, or of a PDU."""
    controlled = rng.choice([(), ("row:w",), ("row:w",), ("rack:r0", "rack:r1"), ("pdu:p1",)])
    budgets = {n: replace(b, control=n in controlled) for n, b in FACILITY.budgets.items()}
    return replace(FACILITY, budgets=budgets)


def hosts():
    return [
        *(_host(name, _cards(4, 0, 0, _RANGE)) for name in NODES if name != SLICED),
        sliced_host(2),
    ]


def sliced_host(slices):
    """Its last card is cut into so many MIG slices."""
    return _host(SLICED, _cards(3, 1, slices, _RANGE))


def spares():
    """Hosts under no cap, with room for everything."""
    return [node(f"spare{i}", _cards(48, 6, 4), cpus=999) for i in range(4)]


def retired():
    """More hosts than the rest together, and too small to be given work."""
    return [node(f"retired{i}", 0, cpus=0.5) for i in range(12)]


def _host(name, gpus):
    rack = NODES.index(name) // 2
    return node(name, gpus, row="w", rack=f"r{rack}", pdu=f"p{rack},p{rack + 1}")


def _cards(whole, cut, slices, limit_range=None):
    card = {"model": "H100", "limit_watts": 700, "limit_range_watts": limit_range}
    return [card | {"id": f"cuda{i}"} for i in range(whole + cut)] + [
        card | {"id": f"cuda{i}-{k}", "parent": f"cuda{i}", "mig": PROFILE}
        for i in range(whole, whole + cut)
        for k in range(slices)
    ]
