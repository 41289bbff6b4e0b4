"""The facility's state, with a memory of what its latest requests did.

A client that loses an answer sends its request again. The repeat must get the first receipt, and
must not undo what another operator has done since.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from wattshed_services.facility.changes import Outcome
from wattshed_services.facility.differences import Summary, summarise
from wattshed_services.store.facility import Change, FacilityState

Request = TypeVar("Request")

_REMEMBERED = 256


@dataclass
class StateWithReceipts(FacilityState):
    """`done` is by a digest of the request. Every instance builds it from the journal."""

    done: dict[str, Summary] = field(default_factory=dict)

    def once(self, request: Request, work_out: Callable[[Request], Outcome]) -> Outcome:
        """Work out a request, unless it is a repeat."""
        if not getattr(request, "request_id", None):
            outcome = work_out(request)
            # With no id, nothing to do may mean that an earlier attempt did it.
            listed = outcome.change and hasattr(request, "request_id")
            return outcome if listed else Outcome(outcome.change, Summary(outcome.holds))
        # An id that is used again for other contents is a new request.
        digest = hashlib.sha256(msgspec.json.encode(request)).hexdigest()[:32]
        if digest in self.done:
            return Outcome(None, self.done[digest])
        outcome = work_out(request)
        change = outcome.change and msgspec.structs.replace(outcome.change, request=digest)
        return Outcome(change, outcome.summary)

    def apply(self, change: Change) -> None:
        if change.request:
            from_snapshot = not (change.settings or change.held or change.lifted)
            self.done[change.request] = Summary() if from_snapshot else summarise(self, change)
            if len(self.done) > _REMEMBERED:
                del self.done[next(iter(self.done))]
        super().apply(change)

    def reset(self) -> None:
        super().reset()
        self.done = {}

    def snapshot(self) -> Iterator[Change]:
        """It keeps that a request was done, but not what it did."""
        yield from super().snapshot()
        yield from (Change(self.revision, request=digest) for digest in self.done)
