"""`wattshed backup`, `restore`, `recover` and `resume`.

They borrow the client's connection, since the store is no part of `Client`'s public face.
"""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from typer import Argument, Option

from wattshed.errors import InvalidRequest
from wattshed.units import counted, format_bytes
from wattshed_services.cli.output import Output, Styled, say, show, warn
from wattshed_services.cli.remote import Remote, changes_on_bus, on_bus

if TYPE_CHECKING:
    from wattshed_services.allocator.recovery import Account
    from wattshed_services.store.archive import Archive


class _Summary(msgspec.Struct):
    file: str
    cell: str
    taken: datetime
    ledger_records: int
    facility_records: int
    history_bytes: int


@on_bus
def backup(
    remote: Remote,
    file: Annotated[Path, Argument(metavar="FILE", help="A new file, or an older backup.")],
    history: Annotated[bool, Option("--history", help="Also save the history.")] = False,
    output: Output = "table",
) -> None:
    """Save placements, holds, budgets and labels to a file, while the services run."""
    from wattshed_services.store.archive import check_target, write_archive
    from wattshed_services.store.backup import back_up

    check_target(file)
    seconds = remote.timeout_seconds
    archive = remote.call(lambda client: back_up(client._bus, seconds, with_history=history))
    write_archive(file, archive)
    _report(output, file, archive, "saved")


@on_bus
def restore(
    remote: Remote,
    file: Annotated[Path, Argument(metavar="FILE", help="A file from `wattshed backup`.")],
    paused: Annotated[
        bool, Option("--paused", help="Keep controllers waiting until `wattshed resume`.")
    ] = False,
    output: Output = "table",
) -> None:
    """Load a backup into an empty cell, before its services start."""
    from wattshed_services.allocator.restoring import as_restored
    from wattshed_services.store.archive import read_archive
    from wattshed_services.store.backup import restore_into

    archive = read_archive(file)
    restored = as_restored(archive, paused=paused)
    remote.call(lambda client: restore_into(client._bus, restored, remote.timeout_seconds))
    _report(output, file, archive, "restored, paused," if paused else "restored")


@on_bus
def recover(
    remote: Remote,
    file: Annotated[Path, Argument(metavar="FILE", help="What is recovered is saved here first.")],
    fallback: Annotated[
        Path | None, Option("--backup", metavar="FILE", help="Stands in for a lost snapshot.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what is missing.")] = False,
    output: Output = "table",
) -> None:
    """Rebuild a cell whose ledger no longer replays, and leave it paused."""
    from wattshed_services.allocator import recovery
    from wattshed_services.allocator.restoring import as_restored
    from wattshed_services.store.archive import check_target, read_archive, write_archive
    from wattshed_services.store.backup import restore_into

    if file.exists():
        raise InvalidRequest(f"{file}: exists; name a new file, so that no backup is replaced")
    check_target(file)
    older, seconds = read_archive(fallback) if fallback else None, remote.timeout_seconds
    found, accounts = remote.call(lambda client: recovery.recover(client._bus, older, seconds))
    show(output, accounts, _print_accounts)
    if not dry_run:
        archive = as_restored(found, paused=True)
        write_archive(file, archive)
        remote.call(lambda client: restore_into(client._bus, archive, seconds, over_damage=True))
        warn("the cell is recovered and paused; adopt what is missing, and then `wattshed resume`")


@changes_on_bus
def resume(remote: Remote, output: Output = "table") -> None:
    """End the pause that follows `restore --paused` or `recover`."""
    done = remote.call(lambda client: client.resume())
    show(output, done, lambda _: say("resumed" if done.resumed else "the cell is not paused"))
    warn(*done.warnings)


def _print_accounts(accounts: "list[Account]") -> None:
    for account in accounts:
        say(Styled(account.journal, "strong"), f": {account.source}")
        for word, lines in (("missing", account.missing), ("check", account.check)):
            for line in lines:
                say(f"  {word}: {line}")


def _report(output: str, file: Path, archive: "Archive", verb: str) -> None:
    ledger, facility = len(archive.ledger), len(archive.facility)
    name = str(file).encode(errors="backslashreplace").decode()
    history = sum(len(message) for lane in archive.history for message in lane)
    more = f", {format_bytes(history)} of history" if archive.history else ""
    words = (
        f": {verb} the cell {archive.cell} as of {archive.taken:%Y-%m-%d %H:%M:%S} UTC "
        f"({counted(ledger, 'ledger record')}, {counted(facility, 'facility record')}{more})"
    )
    summary = _Summary(name, archive.cell, archive.taken, ledger, facility, history)
    show(output, summary, lambda _: say(Styled(name, "strong"), words))
