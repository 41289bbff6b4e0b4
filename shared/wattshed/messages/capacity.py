"""How much more would fit, and which cap to raise."""

from wattshed.messages._base import Report, Request
from wattshed.messages.workloads import Workload


class CapacityQuery(Request):
    workload: Workload


class CapacityReport(Report):
    fits: int
