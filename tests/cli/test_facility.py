"""`facility apply`, `export`, `release` and `label`, against real services on the example hall."""

import pytest
from msgspec.structs import replace

from tests.support.command import transcript
from tests.support.examples import EXAMPLES
from wattshed import Budget, Facility, Hold

PARTIAL = """\
CHANGE   KIND    NAME       DETAIL
removed  budget  room:hall  cap_watts 42 kW
removed  budget  rack:r2    cap_watts 15 kW
removed  budget  rack:r3    cap_watts 15 kW, on_stale refuse
removed  budget  pdu:r3b    cap_watts 12 kW
removed  hold    node:n6    hold HOLD: failed fan
changed  policy  on_stale   keep -> ignore
changed  budget  rack:r1    cap_watts 15 kW, other_watts 500 W -> cap_watts 15.04 kW
"""
COUNTS = "4 budgets removed, 1 hold removed, 1 setting changed, 1 budget changed"


async def test_a_partial_file_shows_what_it_removes_before_and_after(
    hall, wattshed, client, tmp_path
):
    await wattshed("facility apply -f", EXAMPLES / "facility.yaml")
    before = await client.export()
    table = PARTIAL.replace("HOLD", before.holds[0].id)
    partial = tmp_path / "partial.yaml"
    partial.write_text("facility: {budgets: {'rack:r1': {cap_watts: 15040}}}")

    dry = await wattshed("facility apply --dry-run -f", partial)
    assert dry.out == f"{table}dry run: {COUNTS}; the facility stays at revision 2\n"
    changes = (await wattshed("facility apply --dry-run -o json -f", partial)).json()["changes"]
    assert (changes[0]["before"], changes[0]["after"]) == ({"cap_watts": "42kW"}, None)
    assert await client.export() == before

    real = await wattshed("facility apply -f", partial)
    assert real.out.startswith(f"{table}applied 1 budget and 0 holds ({COUNTS});")
    assert (await wattshed("facility apply -o json -f", partial)).json()["changes"] == []


@pytest.mark.parametrize("output", ["table", "json"])
async def test_an_export_is_applied_with_no_change(hall, wattshed, client, tmp_path, output):
    budgets = {f"rack:{name}": Budget("9 kW", 12.125) for name in ("07", "null", "a, b: {Süd}")}
    hold = Hold("node:no", "two\nlines # and\xa0more", who="~", id="mine")
    applied = await client.apply(Facility(margin=1e-5, budgets=budgets, holds=(hold,)))
    (tmp_path / "saved").write_text((await wattshed("facility export -o", output)).out)
    again = (await wattshed("facility apply -o json -f", tmp_path / "saved")).json()
    assert (again["revision"], again["changes"]) == (applied.revision, [])


async def test_release_names_each_hold_and_can_spare_those_to_come(hall, wattshed):
    await wattshed("facility hold rack:r1 --id leak --who ops --reason 'coolant leak'")
    await wattshed("facility hold rack:r1 --id psu --who ops --drain --from 1h")
    assert transcript((await wattshed("facility release rack:r1 --active")).out)[1:] == [
        "removed  hold  rack:r1  hold leak by ops: coolant leak",
        "rack:r1: lifted 1 hold",
    ]
    assert "no active hold" in (await wattshed("facility release rack:r1 --active")).out
    assert transcript((await wattshed("facility release rack:r1")).out)[1:] == [
        "removed  hold  rack:r1  drain psu by ops from TIME",
        "rack:r1: lifted 1 hold, of which 1 had yet to start (--active spares those)",
    ]


async def test_a_sheets_caps_leave_the_rest_of_the_facility_as_it_is(
    hall, wattshed, client, tmp_path
):
    await wattshed("facility apply -f", EXAMPLES / "facility.yaml")
    before = await client.export()
    sheet = tmp_path / "hall.csv"
    sheet.write_text("Hostname;Rack name;Rack cap (kW)\nn1;r1;17,3\nn2;r4;9\n")
    dry = (await wattshed("label --dry-run -o json -f", sheet)).json()
    assert dry["caps"] == {"rack:r1": 17_300, "rack:r4": 9000}
    assert await client.export() == before

    done = await wattshed("label -f", sheet)
    assert transcript(done.out)[2:] == [
        "added    budget  rack:r4  cap_watts 9 kW",
        "labelled 2 nodes: rack; capped 2 domains",
    ]
    assert "matches no node" not in done.err
    budgets = before.budgets | {"rack:r1": Budget(17_300, 500), "rack:r4": Budget(9000)}
    assert await client.export() == replace(before, budgets=budgets)
    assert [node.name for node in await client.nodes("rack:r4")] == ["n2"]


async def test_labels_on_the_command_line_are_not_misread(wattshed):
    read = (await wattshed("label n1 rack=r1,pdu=a,b dn=cn=x,ou=y --dry-run -o json")).json()
    assert read["labels"] == {"n1": {"rack": "r1", "pdu": "a,b", "dn": "cn=x,ou=y"}}
    assert "could be 1250 W" in (await wattshed("label n1 base_watts=1.250", status=2)).err


async def test_teams_are_compared_one_by_one_and_survive_an_export(hall, wattshed, tmp_path):
    await wattshed("facility apply -f", EXAMPLES / "teams.yaml")
    exported = (await wattshed("facility export")).out
    (file := tmp_path / "f.yaml").write_text(exported.replace("12kW", "12000"))
    assert "nothing to change" in (await wattshed("facility apply --dry-run -f", file)).out
    file.write_text(exported.replace("H100: 8", "H100: 4").replace("research:", "science:"))
    receipt = (await wattshed("facility apply --dry-run -o json -f", file)).json()
    assert [(c["action"], c["kind"], c["name"]) for c in receipt["changes"]] == [
        ("removed", "team", "research"),
        ("changed", "team", "inference"),
        ("added", "team", "science"),
    ]
    shown = (await wattshed("facility apply --dry-run -f", file)).out
    assert "guarantee 8 H100 -> guarantee 4 H100" in shown
