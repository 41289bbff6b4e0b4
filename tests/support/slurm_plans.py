"""The Slurm front end's planner on an engine with a fake clock, and with no Slurm."""

import msgspec

from wattshed import subjects
from wattshed.messages import Listing
from wattshed_services.slurm import planning
from wattshed_services.slurm.booking import Books
from wattshed_services.slurm.hall import Hall
from wattshed_services.slurm.records import Job, Node
from wattshed_services.slurm.settings import Settings


def job(job_id=1, **fields):
    """A pending one, as Slurm 22.05 prints it."""
    plain = {"job_state": "PENDING", "nodes": "", "gres_detail": [], "cpus": 1, "node_count": 1}
    more = {"job_id": job_id, "partition": "main", "priority": 1000 - job_id, "time_limit": 60}
    return msgspec.convert(plain | more | fields, Job)


def plan_of(cell, jobs=()):
    """For a cell of `tests.support.engine`, all of whose nodes are Slurm's."""
    listed = cell.nodes()
    nodes = [
        Node(n.name, "idle", f"gpu:{len(n.gpus)}", 64, 1000, ["main"]) for n in listed.values()
    ]
    domains = {one.domain: one for one in cell.ask(subjects.DOMAINS, Listing()).items}
    hall = Hall(listed, domains, cell.facility.settings)
    return planning.plan(
        planning.Snapshot(cell.now, (), nodes, jobs), hall, Books(None, Settings())
    )
