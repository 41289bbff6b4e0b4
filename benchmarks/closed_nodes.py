"""How much of a cap's allowance stays unused under Slurm, because nodes are closed in advance.

The allowance is what a cap leaves for cards. It goes from 40% to 100% of their full draw in steps
of 1%, over nodes of eight 700 W cards. The front end's planner chooses the open nodes, and each of
those is then taken to draw all that it may.
"""

from statistics import mean

from benchmarks import report
from tests.support.engine import Cell, node
from tests.support.slurm_plans import plan_of

CARDS = {"count": 8, "limit_watts": 700, "limit_range_watts": [200, 700]}
NODE_WATTS, BASE_WATTS = 8 * 700, 1000


def run() -> list[str]:
    rows = []
    for nodes in (4, 16):
        row = [f"{nodes} nodes"]
        for control in (False, True):
            unused = [_unused(nodes, percent, control) for percent in range(40, 101)]
            row.append(f"{mean(unused):.1%} on average, {max(unused):.1%} at worst")
        rows.append(row)
    report.table(["Under one cap", "Without power control", "With it"], rows)
    return []


def _unused(nodes: int, percent: int, control: bool) -> float:
    allowance = nodes * NODE_WATTS * percent / 100
    budget = {"cap_watts": nodes * BASE_WATTS + allowance, "control": control}
    hosts = (node(f"n{number}", CARDS, rack="r1") for number in range(nodes))
    opened = plan_of(Cell(*hosts, budgets={"rack:r1": budget})).open
    return 1 - min(len(opened) * NODE_WATTS / allowance, 1)
