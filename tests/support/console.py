"""What the console's tests share: its token, a page as text, and a hall with troubles."""

import html
import re

from wattshed import Budget, Facility, Hold, Reading
from wattshed_services.telemetry.service import Telemetry

TOKEN = "a-token/for+the=tests"
AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}
PAGES = ["/", "/nodes", "/workloads", "/decisions", "/dry-run", "/calendar", "/line", "/teams"]
MARKUP = "<img src=x onerror=alert(1)>\"'&{{7*7}}/..#?"


def text_of(response, within=None):
    """The words of a page, or of the rack, row of a table or section with the id `within`."""
    source = response.text
    if within:
        element = re.search(rf'<(\w+) id="{re.escape(within)}".*?</\1>', source, re.DOTALL)
        assert element, f"no {within} in {source}"
        source = element[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", source)).split())


async def make_trouble(start, client):
    """On the example hall: r1 is over its limit, r2's drain is blocked, r3's meter is stale."""
    await (await start(Telemetry)).ready.wait()
    budgets = {f"rack:r{n}": Budget("15kW") for n in (1, 2, 3, 33)}
    await client.apply(Facility(budgets=budgets))
    await client.place({"name": "pinned", "gpus": 1.5, "selector": {"rack": "r2"}, "owner": "ml"})
    await client.push(Reading(domain="rack:r1", watts="14kW"))
    await client.push(Reading(domain="rack:r3", watts="3kW", age="1h"))
    await client.hold(Hold("rack:r2", "new busbar", drain=True))
    await client.place({"name": "too-big", "gpus": 8, "replicas": 9})
