"""Marks a ledger that is about to be restored, so that watchers can tell it from the last."""

import uuid
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from wattshed_services.allocator.engine.model.records import Epoch
from wattshed_services.store.archive import Archive
from wattshed_services.store.entries import encode

_EPOCHS = msgspec.msgpack.Decoder(Epoch)


def as_restored(archive: Archive, *, paused: bool) -> Archive:
    """With a new ledger id. A backup of a paused cell stays paused."""
    last = Epoch(0)
    for record in reversed(archive.ledger):
        with suppress(msgspec.DecodeError):
            last = _EPOCHS.decode(record)
            break
    epoch = Epoch(last.number, True, uuid.uuid4().hex[:12], paused or last.paused)
    return replace(archive, ledger=[*archive.ledger, msgspec.Raw(encode(epoch))])
