"""Takes history out of the ledger, once it is in its stream or has been given up."""

from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.io import HistoryLost, HistoryShipped
from wattshed_services.allocator.engine.model.records import Shipped
from wattshed_services.store.history import Lane


def shipped(leader: LeaderState, given: HistoryShipped) -> None:
    leader.commit(Shipped(given.lane, given.count))
    if leader.history:
        leader.history.note_shipped(given.lane, given.is_to_a_new_stream)


def lost(leader: LeaderState, given: HistoryLost) -> None:
    leader.commit(Shipped(given.lane, len(leader.state.outboxes[given.lane].items)))
    if leader.history:
        is_main = given.lane is Lane.MAIN
        what = "events and usage" if is_main else "refusals"
        message = f"the history lacks {what} from just before this: {given.cause}"
        leader.history.of_gap(given.lane, message, is_of_usage=is_main)
