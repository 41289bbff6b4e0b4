"""`wattshed label`."""

import re
import uuid
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Option

from wattshed.errors import InvalidRequest, Unavailable, WattshedError
from wattshed.messages import Labels, Receipt
from wattshed.messages._base import checked
from wattshed.names import BASE_WATTS, LOCATION
from wattshed.units import counted, format_watts
from wattshed_services.cli.arguments import read_pairs
from wattshed_services.cli.label_sheet import Sheet, load_sheet
from wattshed_services.cli.output import Output, print_table, say, show, warn_briefly
from wattshed_services.cli.receipts import report, send_change
from wattshed_services.cli.remote import Remote, changes_on_bus

# `rack=r1,pdu=a,b` is two labels, and not a rack with an odd name.
_BEFORE_A_KNOWN_KEY = re.compile(
    rf", *(?=(?:llmgw\.io/)?(?:{'|'.join((*LOCATION, BASE_WATTS))})=)", re.IGNORECASE
)


@changes_on_bus
def label(
    remote: Remote,
    node: Annotated[str | None, Argument(metavar="NODE", help="The node to label.")] = None,
    pairs: Annotated[
        list[str] | None,
        Argument(metavar="KEY=VALUE", help="As in rack=r1 pdu=a,b; KEY= takes one away."),
    ] = None,
    file: Annotated[
        Path | None,
        Option("--file", "-f", metavar="FILE", help="A CSV sheet or NetBox export; may have caps."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(
            "--column",
            metavar="HEADING=MEANING",
            help="node, rack, pdu, base_watts, rack_cap and their like; or label, or ignore.",
        ),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what is read.")] = False,
    output: Output = "table",
) -> None:
    """Set a node's location and other labels, over its agent's."""
    if file and node is None:
        sheet = load_sheet(file, checked("--column", read_pairs, columns or ()))
    elif node is not None and pairs and not (file or columns):
        words = (word for pair in pairs for word in _BEFORE_A_KNOWN_KEY.split(pair))
        sheet = Sheet(Labels({node: read_pairs(words)}).nodes)
    else:
        raise InvalidRequest("give either NODE with labels, as in: label n1 rack=r1; or -f FILE")
    warn_briefly([f"{file}: {warning}" for warning in sheet.warnings])
    if dry_run:
        show(output, sheet, _print_sheet)
        return
    report(_store(remote, sheet), lambda _: _word(sheet, node), output)
    if sheet.labels:
        _point_out_strangers(remote, set(sheet.labels), domain=node and f"node:{node}")


def _store(remote: Remote, sheet: Sheet) -> Receipt:
    """Caps go first, so that no node is ever moved into a rack that has yet to get its cap."""
    if not sheet.caps:
        return _store_labels(remote, sheet)
    request_id = uuid.uuid4().hex
    capped = send_change(remote, lambda client: client.set_caps(sheet.caps, request_id=request_id))
    if not sheet.labels:
        return capped
    try:
        labelled = _store_labels(remote, sheet)
    except WattshedError as error:
        message = f"the caps are stored, but not every label: {error.message}"
        raise type(error)(message, error.code) from None
    return replace(labelled, changes=capped.changes, more_changes=capped.more_changes)


def _store_labels(remote: Remote, sheet: Sheet) -> Receipt:
    return send_change(remote, lambda client: client.label(sheet.labels))


def _word(sheet: Sheet, node: str | None) -> str:
    parts = []
    if sheet.labels:
        keys = dict.fromkeys(key for labels in sheet.labels.values() for key in labels)
        parts.append(f"labelled {node or counted(len(sheet.labels), 'node')}: {', '.join(keys)}")
    if sheet.caps:
        parts.append(f"capped {counted(len(sheet.caps), 'domain')}")
    return "; ".join(parts)


def _print_sheet(sheet: Sheet) -> None:
    if sheet.labels:
        keys = list(dict.fromkeys(key for labels in sheet.labels.values() for key in labels))
        rows = ([node, *map(labels.get, keys)] for node, labels in sheet.labels.items())
        print_table(("NODE", *map(str.upper, keys)), rows)
    if sheet.labels and sheet.caps:
        say()
    if sheet.caps:
        caps = ([domain, format_watts(watts)] for domain, watts in sheet.caps.items())
        print_table(("DOMAIN", "CAP"), caps, right=("CAP",))


def _point_out_strangers(remote: Remote, labelled: set[str], domain: str | None) -> None:
    """A node may be labelled before it joins. But a slip in its name would go unnoticed."""
    try:
        known = {node.name for node in remote.call(lambda client: client.nodes(domain))}
    except Unavailable:
        return  # the labels are in force all the same
    strangers = sorted(labelled - known)
    warn_briefly([f"no node is named {name!r}; its labels wait for it" for name in strangers])
