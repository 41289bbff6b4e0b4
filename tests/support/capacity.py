"""Asks a `Cell` for a capacity report."""

from wattshed import subjects
from wattshed._input.strict import convert
from wattshed.messages import CapacityQuery


def query(supposed=(), **spec):
    return convert({"workload": {"name": "w"} | spec} | dict(supposed), CapacityQuery)


def capacity(cell, supposed=(), **spec):
    return cell.ask(subjects.CAPACITY, query(supposed, **spec))
