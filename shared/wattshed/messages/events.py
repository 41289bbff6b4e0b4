"""Hints of what has happened. The state that listings return is the truth."""

from datetime import datetime

from wattshed.messages._base import Report
from wattshed.messages.decisions import Decision


class Event(Report):
    """`kind` is also the end of the subject, and more kinds may be added.

    - `workload.placed`, `.refused`, `.changed`, `.released`, with the `decision`
    - `workload.queued`, `.preempted`, `.timed_out`, likewise. A start from the line is `.placed`
    - `replica.changed`, with a partial decision as its `change`. A large workload sends these,
      and soon after one `workload.changed` that only `repeats` them
    - `node.joined`, `.changed`, `.lost`, `.back`, `.removed`, `.conflict`, with `node:NAME`
    - `meter.stale`, `.fresh`, `.removed`, with the `domain` and the `meter`
    - `facility.applied`, `.held`, `.capped`, `.released`, `.labelled`, when the change is stored
    - `hold.started`, `.ended`, and `cap.started`, `.ended` for a timed cap, with the `domain`
    - `limits.ignored` when a host does not set its power limits, and `.obeyed` when it does again
    - `cell.resumed`
    - `beat`, which only repeats the last `number`

    An allocator numbers its events from 1 in each `epoch`, so a listener can tell that it missed
    one. Facility's events have neither, nor have those of a paused cell. `ledger` is an id that
    changes when the cell is restored or wiped.
    """

    kind: str
    time: datetime
    message: str = ""
    epoch: int | None = None
    number: int | None = None
    decision: Decision | None = None
    domain: str | None = None
    meter: str | None = None
    trace_id: str | None = None
    ledger: str | None = None
    change: Decision | None = None
    repeats: bool = False
