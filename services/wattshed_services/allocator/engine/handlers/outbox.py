"""Takes history out of the ledger, once it is in its stream or has been given up."""

from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.io import HistoryLost, HistoryShipped
from wattshed_services.allocator.engine.model.records import Shipped
from wattshed_services.store.history import Lane, last_numbers


def shipped(leader: LeaderState, given: HistoryShipped) -> None:
    leader.commit(Shipped(given.lane, given.count))
    if leader.history:
        leader.history.note_shipped(given.lane, given.is_to_a_new_stream)


def lost(leader: LeaderState, given: HistoryLost) -> None:
    items, is_main = leader.state.outboxes[given.lane].items, given.lane is Lane.MAIN
    given_up = last_numbers(items) if is_main else {}
    leader.commit(Shipped(given.lane, len(items)))
    if leader.history:
        if is_main:
            leader.history.forget(given_up)
        what = "events and usage" if is_main else "refusals"
        message = f"the history lacks {what} from just before this: {given.cause}"
        leader.history.of_gap(given.lane, message)
