"""`wattshed nodes`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated

from typer import Argument, Option

from wattshed.messages import CardStatus, NodeListing, NodeRef, NodeStatus
from wattshed.names import HIERARCHY, in_natural_order
from wattshed.units import format_bytes, format_milli, format_watts, parse_milli
from wattshed_services.cli.groups import listing_group
from wattshed_services.cli.output import Cell, Output, Styled, print_table, say, show, warn_briefly
from wattshed_services.cli.remote import Remote, changes_on_bus, on_bus

app = listing_group("List nodes (all, or with --domain D), or forget one.")

_FIGURES = ("FREE GPU", "FREE CPU", "FREE MEMORY", "SHARDS", "DRAW")


@app.command("list")
@on_bus
def list_nodes(
    remote: Remote,
    domain: Annotated[
        str | None, Option("--domain", metavar="D", help="Only its nodes, as in rack:r12.")
    ] = None,
    output: Output = "table",
) -> None:
    """Show each node's location and what is free on it (the default)."""
    query = NodeListing(domain=domain)
    nodes = remote.call(lambda client: client.nodes(query.domain))
    nothing = f"No node is in {query.domain}." if domain else "No node has been heard from."
    show(output, nodes, _print_nodes if nodes else lambda _: say(nothing))
    warn_briefly([f"{node.name}: {warning}" for node in nodes for warning in node.warnings])


@app.command()
@changes_on_bus
def remove(
    remote: Remote,
    node: Annotated[str, Argument(metavar="NODE", help="A node that is gone for good.")],
    force: Annotated[bool, Option("--force", help="Free what is placed on it.")] = False,
    output: Output = "table",
) -> None:
    """Forget a node, and stop counting its watts."""
    ref = NodeRef(node, force)
    result = remote.call(lambda client: client.remove_node(ref.node, force=ref.force))
    outcome = "removed" if result.removed else "not known, so there is nothing to remove"
    show(output, result, lambda _: say(Styled(node, "strong"), f": {outcome}"))


def _print_nodes(nodes: Sequence[NodeStatus]) -> None:
    headers = ("NAME", "STATE", "LOCATION", "PDU", *_FIGURES, "GPUS")
    ordered = sorted(nodes, key=lambda node: in_natural_order(node.name))
    print_table(headers, map(_row, ordered), right=_FIGURES)
    if limited := [row for node in ordered for row in _limit_rows(node)]:
        say()
        figures = ("POWER LIMIT", "DRAW")
        print_table(("NODE", *figures, "LIMITED BY", "CARDS"), limited, right=figures)


def _limit_rows(node: NodeStatus) -> Iterator[list[Cell]]:
    """A node's controlled cards. Those with one limit, set by one cap, share a line."""
    alike: dict[tuple[float, str | None], list[CardStatus]] = {}
    for card in node.gpus:
        if card.limit_watts is not None:
            alike.setdefault((card.limit_watts, card.limited_by), []).append(card)
    for (limit_watts, limited_by), cards in alike.items():
        draws = sorted(card.watts for card in cards if card.watts is not None)
        span = " to ".join(dict.fromkeys(map(format_watts, draws[:1] + draws[-1:])))
        ids = " ".join(card.id for card in cards)
        yield [node.name, format_watts(limit_watts), span, limited_by, ids]


def _row(node: NodeStatus) -> list[Cell]:
    usable = node.gpus if node.state == "ready" else ()
    free = sum(parse_milli(card.free) for card in usable if card.healthy)
    shares = sum(parse_milli(card.shares) for card in node.gpus)
    return [
        node.name,
        _state(node),
        "/".join(node.labels[level] for level in HIERARCHY if node.labels.get(level)),
        node.labels.get("pdu"),
        f"{format_milli(free)}/{format_milli(shares)}" if node.gpus else None,
        f"{node.free_cpus:g}/{node.cpus:g}",
        format_bytes(max(node.free_memory_bytes, 0)),
        node.shards,
        format_watts(node.planned_watts + node.excess_watts),
        _cards(node),
    ]


def _state(node: NodeStatus) -> Styled:
    if node.state != "ready":
        return Styled(node.state + (", held" if node.held_by else ""), "bad")
    return Styled("held", "notable") if node.held_by else Styled("ready", "good")


def _cards(node: NodeStatus) -> str:
    kinds = Counter(
        " ".join(filter(None, (card.model or "GPU", card.mig, "" if card.healthy else "unhealthy")))
        for card in node.gpus
    )
    return ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
