"""Commands that take specs: `place`, `update`, `adopt` and `plan`."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from msgspec.structs import replace
from typer import Argument, Option

from wattshed._input.arguments import as_adoption
from wattshed._input.strict import convert
from wattshed.errors import InvalidRequest, WattshedError
from wattshed.messages import Adoption, Decision, Update, Workload
from wattshed.messages._base import checked
from wattshed.names import check_name
from wattshed_services.cli.arguments import read_pairs
from wattshed_services.cli.decisions import exit_if_refused, is_refused, print_decisions
from wattshed_services.cli.output import Output, show, warn
from wattshed_services.cli.remote import Remote, changes_on_bus
from wattshed_services.cli.waiting import wait_for_all
from wattshed_services.files.cluster import Cluster
from wattshed_services.files.loading import load, load_each

if TYPE_CHECKING:
    from wattshed import Client

Item = TypeVar("Item", Workload, Update, Adoption)

_FILE = Option("--file", "-f", metavar="FILE", help="One workload or a list; - is standard input.")


def _field(metavar: str, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text)


# The fields stay text here, so that a flag is read, and its error worded, just as in a file.
@changes_on_bus
def place(
    remote: Remote,
    name: Annotated[str | None, Argument(metavar="NAME", help="With flags, not -f.")] = None,
    file: Annotated[Path | None, _FILE] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Decide, and book nothing.")] = False,
    replicas: Annotated[str | None, _field("N", "Copies of the workload.")] = None,
    shards: Annotated[str | None, _field("N", "Nodes that each replica spans.")] = None,
    gpus: Annotated[str | None, _field("N", "Whole cards, or a share such as 0.5.")] = None,
    gpu_shares: Annotated[str | None, _field("N", "Shares, granted exactly.")] = None,
    gpu_memory: Annotated[str | None, _field("SIZE", "Card memory, as in 20GiB.")] = None,
    mig: Annotated[str | None, _field("PROFILE", "A MIG slice, as in 1g.10gb.")] = None,
    cpus: Annotated[str | None, _field("N", "Cores; may be fractional.")] = None,
    memory: Annotated[str | None, _field("SIZE", "Host memory, as in 64GiB.")] = None,
    watts: Annotated[str | None, _field("POWER", "What a shard draws at most.")] = None,
    gpu_models: Annotated[
        list[str] | None, _field("A,B", "Models that will do.", "--gpu-models", "--gpu-model")
    ] = None,
    mix_models: Annotated[bool, Option("--mix-models", help="A replica may mix models.")] = False,
    strategy: Annotated[str | None, _field("WORD", "evenly or fill.")] = None,
    allow_fragments: Annotated[
        bool, Option("--allow-fragments", help="Accept whenever the free shares add up.")
    ] = False,
    affinity: Annotated[
        str | None, _field("WORD", "prefer_single_node, single_node or interleaved.")
    ] = None,
    selector: Annotated[list[str] | None, _field("KEY=VALUE", "Labels a node must have.")] = None,
    spread: Annotated[str | None, _field("WORD", "prefer, strict or none.")] = None,
    keep_within: Annotated[str | None, _field("LEVEL", "One such domain for a replica.")] = None,
    shards_per_node: Annotated[
        str | None, _field("N", "Shards of one replica that may share a node.")
    ] = None,
    move: Annotated[str | None, _field("WORD", "replica, or shard to swap one member.")] = None,
    keep_replicas: Annotated[
        bool, Option("--keep-replicas", help="Replace a replica that stops unasked.")
    ] = False,
    max_moving: Annotated[str | None, _field("N", "Replicas that may move at once.")] = None,
    break_first: Annotated[
        bool, Option("--break-first", help="With no room, a drain stops it first.")
    ] = False,
    min_gpu_watts: Annotated[str | None, _field("W", "The least power limit of a card.")] = None,
    owner: Annotated[str | None, _field("NAME", "The controller that it belongs to.")] = None,
    lease: Annotated[str | None, _field("TIME", "Orphan it unless renewed this often.")] = None,
    on_expiry: Annotated[str | None, _field("WORD", "keep or release an orphan's cards.")] = None,
    queue: Annotated[bool, Option("--queue", help="With no room, wait in line.")] = False,
    wait: Annotated[bool, Option("--wait", help="Stay until what is queued has started.")] = False,
    priority: Annotated[str | None, _field("N", "Higher goes first.")] = None,
    team: Annotated[str | None, _field("NAME", "The team whose quota it uses.")] = None,
    user: Annotated[str | None, _field("NAME", "Whose it is.")] = None,
    time_limit: Annotated[str | None, _field("TIME", "How long it may run.")] = None,
    preemptible: Annotated[
        bool, Option("--preemptible", help="It may be stopped for other work, and wait again.")
    ] = False,
    request_id: Annotated[str | None, _field("ID", "Makes a late repeat harmless.")] = None,
    output: Output = "table",
) -> None:
    """Ask for placements. Resources are per shard."""
    given = locals()
    fields = {key: given[key] for key in Workload.__struct_fields__ if given.get(key)}
    if file and fields.keys() - {"queue"}:
        raise InvalidRequest("give either -f FILE, or a name with flags; not both")
    if not file and name is None:
        raise InvalidRequest("give -f FILE, or a name with flags, as in: place llama --gpus 2")
    workloads = _load(file, Workload) if file else [from_flags(fields)]
    if queue:
        workloads = [replace(workload, queue=True) for workload in workloads]
    if wait and dry_run:
        raise InvalidRequest("--wait: a dry run never starts; give one of --wait and --dry-run")
    if wait and workloads and not any(workload.queue for workload in workloads):
        raise InvalidRequest("--wait: only queued work waits; add --queue")
    _decide_each(remote, workloads, lambda c, w: c.place(w, dry_run=dry_run), output, wait)


@changes_on_bus
def update(
    remote: Remote,
    file: Annotated[Path, _FILE],
    dry_run: Annotated[bool, Option("--dry-run", help="Show where it would end.")] = False,
    output: Output = "table",
) -> None:
    """Roll placed workloads to new specs, make before break."""
    specs = _load(file, Update)
    _decide_each(remote, specs, lambda client, spec: client.update(spec, dry_run=dry_run), output)


@changes_on_bus
def adopt(
    remote: Remote,
    file: Annotated[Path, _FILE],
    team: Annotated[str | None, _field("NAME", "The team of those that name none.")] = None,
    user: Annotated[str | None, _field("NAME", "The user of those that name none.")] = None,
    output: Output = "table",
) -> None:
    """Record running workloads on their exact cards. It also reads `workloads -o json`."""
    for flag, name in (("--team", team), ("--user", user)):
        if name is not None:
            checked(flag, check_name, name)
    adoptions = [_belonging(a, team, user) for a in _load(file, Adoption, as_adoption)]
    listed = [adoption for adoption in adoptions if adoption.uid]

    async def ask(client: "Client", adoption: Adoption) -> Decision:
        decision = await client.adopt(adoption)
        if is_refused(decision) and adoption in listed:
            # An older record of a later one may hold its cards, so those go first.
            later, listed[:] = listed[listed.index(adoption) + 1 :], []
            for other in later:
                await client.adopt(other)
            decision = await client.adopt(adoption)
        return decision

    _decide_each(remote, adoptions, ask, output)


def plan(
    cluster: Annotated[Path, Option(metavar="FILE", help="Nodes, facility and readings.")],
    file: Annotated[Path, _FILE],
    output: Output = "table",
) -> None:
    """Place workloads on a cluster file, in order, with no bus."""
    from wattshed_services.allocator.plan import plan as decide

    decisions = decide(load(cluster, Cluster), _load(file, Workload), warn=warn)
    show(output, decisions, print_decisions)
    exit_if_refused(*decisions)


def _belonging(adoption: Adoption, team: str | None, user: str | None) -> Adoption:
    spec = adoption.spec or adoption
    return replace(
        adoption,
        team=adoption.team or (None if spec.team else team),
        user=adoption.user or (None if spec.user else user),
    )


def from_flags(fields: dict[str, Any]) -> Workload:
    selector = checked("selector", read_labels, fields.get("selector", ()))
    return convert(fields | {"selector": selector}, Workload)


def read_labels(flags: Iterable[str]) -> dict[str, str]:
    # A comma parts pairs, as in kubectl, but not the feeds of `pdu=a,b`.
    return read_pairs(pair for flag in flags for pair in re.split(r",(?=[^,=]+=)", flag))


def _load(file: Path, kind: type[Item], read: Callable[[object], Item] | None = None) -> list[Item]:
    items = load_each(file, kind, read)
    by_name: dict[str, Item] = {}
    for item in items:
        if by_name.setdefault(item.name, item) != item:
            raise InvalidRequest(
                f"{file}: two workloads are named {item.name!r}; rename one", "conflict"
            )
    return items


def _decide_each(
    remote: Remote,
    items: Sequence[Item],
    ask: Callable[["Client", Item], Awaitable[Decision]],
    output: str,
    wait: bool = False,
) -> None:
    """Ask in order. An error ends the run, but what was booked before it is still printed."""
    decisions: list[Decision] = []

    async def ask_all(client: "Client") -> None:
        for number, item in enumerate(items, 1):
            try:
                decisions.append(await ask(client, item))
            except WattshedError as error:
                if len(items) == 1:
                    raise
                where = f"stopped at {item.name!r}, workload {number} of {len(items)}"
                raise type(error)(f"{where}: {error.message}", error.code) from None
        if wait:
            await wait_for_all(client, decisions)

    try:
        remote.call(ask_all)
    finally:
        if decisions or not items:
            show(output, decisions, print_decisions)
    exit_if_refused(*decisions)
