import contextlib
import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattshed import InvalidRequest, limits
from wattshed.messages import Caps, Labels
from wattshed_services.cli.label_sheet import Sheet, load_sheet, read_sheet

CLEAN = 'node,rack,pdu,base_watts\nn1,07,"a,b",950\nn2,Süd,,\n'
LABELS = {"n1": {"rack": "07", "pdu": "a,b", "base_watts": "950"}, "n2": {"rack": "Süd"}}
SEMICOLONS = "node;rack;pdu;base_watts\r\nn1;07;a,b;950\r\nn2;Süd;;\r\n"

SAVED = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "windows": SEMICOLONS.encode("cp1252"),
    "unicode text": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "declared": f"sep=;\r\n{SEMICOLONS}".encode(),
    "title": f"Node, by hall\n,,,\n\n{CLEAN}\n,,,\n".encode(),
    "headings": CLEAN.replace("node,rack,pdu,base_watts", " Node ,RACK, PDU,Base Watts").encode(),
    "synonym": CLEAN.replace("rack", "llmgw.io/rack").encode(),
    "text formula": CLEAN.replace("07", '"=""07"""').encode(),
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()).encode(),
    "two exports joined": (CLEAN + "\ufeff" + CLEAN).encode(),
    "total and comment": f"{CLEAN}Total,,,950\n# exported, by hand\n".encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_sheet_reads_the_same_however_it_was_saved(form, tmp_path):
    path = tmp_path / "labels.csv"
    path.write_bytes(SAVED[form])
    assert load_sheet(path) == Sheet(LABELS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no header"),
        ("asset,rack\nn1,r1", "start it with a node column"),
        ("node,rack\nn1,\n", "has no labels below its header"),
        ("node,rack,Rack\nn1,r1,r1", "line 1: the column rack is given twice"),
        ("node,pdu\nn1,a,b", "line 2: 'b' is in no column"),
        ("node,rack\n,r1", "line 2: node: is empty"),
        ("node,rack\nn1,r1\n\nn1,r2", "line 4: n1 has the rack 'r2' here and 'r1' above"),
        ("node;base_watts\nn1;1,5", "line 2: base_watts: '1,5' would be 1.5 W"),
        ('node,rack\nn1,"r1\nn2,r2', "line 2: a quote is left open"),
        ("node,rack\nn1,#REF!", "line 2: rack: is #REF!"),
        ("node,base_watts\nn1,lots", "line 2: base_watts: cannot read 'lots'"),
        ("node,base_watts\nn1,-5", "is negative"),
        ("node;base_watts\nn1;1.25.0", "cannot read"),
        ("node,base_watts\nn1,1.250\nn2,950.5", "'1.250' could be 1.25 W or 1250 W"),
        ("Rack;Cap (kW)\nr1;1.250", "could be 1250 W or 1250000 W"),
        ("Rack,Cap\nr1,17", "'17' would be 17 W; .* as in \\(kW\\)"),
        ("Rack,Cap (kW)\nr1,17000", "would be 17000.0 kW"),
        ("Rack,Cap (kW)\nr1,0", "line 2: cap_watts: must be above 0"),
        ("Rack,Cap (kW)\nr1,17\nr1,18", "line 3: rack:r1 has a cap of 18000 W here and 17000 W"),
        ("node,rack,Rack cap (kW)\nn1,,17", "line 2: .* names no rack"),
        ("node,row,Rack cap (kW)\nn1,a,17", "no column names their rack"),
        ("node,rack,Cap (kW)\nn1,r1,17", "--column 'Cap \\(kW\\)=rack_cap'"),
        ("node,rack,Rack kW\nn1,r1,17", "looks like watts"),
        ("node,rack,Rack cap (A)\nn1,r1,32", "looks like watts"),
        ("node,Power (W)\nn1,950", "--column 'Power \\(W\\)=base_watts'"),
        ("Rack,Power (kW)\nr1,17", "=rack_cap"),
        ("node,Location\nn1,R1-U3", "looks like a location"),
        ("node,New rack\nn1,r1", "--column 'New rack=rack'"),
    ],
)
def test_a_sheet_in_doubt_is_an_error_that_names_the_line(text, message):
    with pytest.raises(InvalidRequest, match=message):
        read_sheet(text)


@pytest.mark.parametrize(
    "header",
    [
        "Hostname;Rack name;PDU A;PDU B;Base Watts (W)",
        "Name;Cabinet;PDU 1;PDU 2;Idle power [W]",
        'Server name;Rack No.;Power feed A;Power feed B;"Idle draw\nin W"',
        "host_name;rack_id;pdu_a;pdu_b;idle_w",
        "NodeName;RackID;PDUA;PDUB;BaseWatts",
        "Device;Server rack;Primary rPDU;Secondary rPDU;Server idle power",
    ],
)
def test_headings_are_read_as_facilities_teams_write_them(header):
    assert read_sheet(f"{header}\nn1;07;a;b;950\nn2;Süd;n/a;\u2014;TBD") == Sheet(LABELS)


@pytest.mark.parametrize(
    ("unit", "cell"),
    [
        *(("W", cell) for cell in ("1.250", "1,250", "1 250", "1\u202f250", "1'250", "1.250,00")),
        *(("W", cell) for cell in ("1,250.0", "1250,0", "1,25 kW", "1.25E+03", "1.250 W")),
        *(("kW", cell) for cell in ("1,25", "1.25", "1.250", "1,250", "1250 W")),
    ],
)
def test_watts_are_read_in_any_locale(unit, cell):
    assert read_sheet(f"node;Base ({unit})\nn1;{cell}").labels == {"n1": {"base_watts": "1250"}}


def test_other_cells_settle_a_number_with_two_plausible_readings_and_the_reader_is_told():
    sheet = read_sheet("Rack;Cap (kW)\nr1;1,250\nr2;17,3\nTotal;18,55")
    assert sheet.caps == {"rack:r1": 1250, "rack:r2": 17_300}
    assert sheet.warnings == ["in the column 'Cap (kW)', '1,250' is read as 1250 W"]


def test_units_may_have_a_row_of_their_own_and_feeds_any_order():
    sheet = read_sheet("Host,PDU B,PDU A,Rack,Rack cap\n,,,,kW\nn1,b,a,r1,17")
    assert sheet == Sheet({"n1": {"pdu": "a,b", "rack": "r1"}}, {"rack:r1": 17_000})


@pytest.mark.parametrize("heading", ["Max kW", "Power limit (kW)", "Capacity [kW]", "capKW"])
def test_in_a_sheet_with_no_nodes_a_cap_is_of_the_innermost_level(heading):
    assert read_sheet(f"Row,Rack,{heading}\na,r1,17") == Sheet(caps={"rack:r1": 17_000})


@pytest.mark.parametrize("limit", ["FILE_VALUES", "SHEET_LINES", "SHEET_COLUMNS", "NODES"])
def test_a_sheet_past_a_limit_is_told_the_limit(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(InvalidRequest, match=r"(over|to) 2\b"):
        read_sheet("node,rack,row\nn1,r1,a\nn2,r1,a\nn3,r1,a")


def test_caps_go_to_the_domains_of_their_rows():
    sheet = read_sheet(
        "Host,Rack,PDU A,PDU B,Rack limit (kW),PDU B capacity (kW)\n"
        "n1,r1,a,b,17.3,11\nn2,r1,a,b,,\n,r2,,,9,"
    )
    assert sheet.caps == {"rack:r1": 17_300, "pdu:b": 11_000, "rack:r2": 9000}
    assert sheet.labels == {node: {"rack": "r1", "pdu": "a,b"} for node in ("n1", "n2")}


@pytest.mark.parametrize("heading", ["Rack U", "Rack ID", "Location", "PSU rating (W)", "Feed A"])
def test_a_free_label_that_looks_like_a_location_or_watts_is_pointed_out(heading):
    sheet = read_sheet(f"node,rack,pdu,Power state,Base image,{heading}\nn1,r1,a,on,7,12")
    assert sheet.labels["n1"] == {
        "rack": "r1",
        "pdu": "a",
        "power state": "on",
        "base image": "7",
        heading.lower(): "12",
    }
    (warning,) = sheet.warnings
    assert warning.startswith(f"the column {heading!r} looks like")


def test_an_operator_can_say_what_a_column_means():
    text = "Asset,Location,Left,Right,Power (kW),Name\nn1,r1,a,b,17,x"
    meanings = {"asset": "node", "Location": "rack", "Left": "pdu", "Right": "pdu"}
    sheet = read_sheet(text, meanings | {"Power (kW)": "rack_cap", "Name": "ignore"})
    assert sheet == Sheet({"n1": {"rack": "r1", "pdu": "a,b"}}, {"rack:r1": 17_000})
    with pytest.raises(InvalidRequest, match="no heading is 'Locaton'; did you mean Location"):
        read_sheet(text, {"Locaton": "rack"})
    with pytest.raises(InvalidRequest, match="'rak' is no meaning; did you mean rack"):
        read_sheet(text, {"Location": "rak"})


def test_a_column_named_for_a_level_cannot_be_made_a_free_label():
    with pytest.raises(InvalidRequest, match="a label named row is never a free one"):
        read_sheet("node,Row\nn1,7", {"Row": "label"})


def test_netbox_devices_give_labels():
    sheet = read_sheet(
        "Name,Status,Site,Location,Rack,Role,ID,Site Group,Power ports,Comments,Last updated\n"
        'n1,Active,AMS,Hall 2,R01,Server,7,EU,2,"two\nlines",2030-01-01 10:00\n'
        ",Active,AMS,Hall 2,R01,Patch Panel,8,EU,0,,2030-01-01 10:00\n"
    )
    location = {"site": "AMS", "room": "Hall 2", "rack": "R01"}
    assert sheet.labels == {"n1": {"status": "Active", "role": "Server", **location}}
    assert sheet.warnings == ["left out 1 device with no name"]


def test_netbox_racks_are_never_taken_for_nodes():
    header = "Name,Site,Location,Status,Facility ID,Height,Devices,Space,Power"
    row = "R01,AMS,Hall 2,Active,,42U,4,38.1,61.5"
    with pytest.raises(InvalidRequest, match="its power feeds for caps"):
        read_sheet(f"{header}\n{row}")
    assert read_sheet(f"{header},Power budget (kW)\n{row},17") == Sheet(caps={"rack:R01": 17_000})


FEEDS = """\
Name,Power Panel,Rack,Status,Type,Supply,Voltage,Amperage,Phase
A,P1,dual,Active,Primary,AC,230,32,Single phase
B,P2,dual,Active,Redundant,AC,230,16,Single phase
A,P1,four,Active,Primary,AC,200,10,Single phase
B,P1,four,Active,Primary,AC,200,10,Single phase
C,P2,four,Active,Primary,AC,200,10,Single phase
D,P2,four,Active,Primary,AC,200,10,Single phase
E,P1,lone,Active,Primary,AC,400,32,Three-phase
F,P2,lone,Planned,Redundant,AC,400,16,Three-phase
G,P2,,Active,Primary,DC,-48,60,Single phase
"""


def test_netbox_feeds_cap_a_rack_at_what_it_has_with_one_side_lost():
    sheet = read_sheet(FEEDS)
    assert sheet.caps == {"rack:dual": 2944, "rack:four": 3200, "rack:lone": 17_736}
    assert not sheet.labels
    assert "rack:four has 4 feeds" in sheet.warnings[0]
    assert "left out 2 feeds" in sheet.warnings[1]
    assert "default of 80%" in sheet.warnings[2]


@pytest.mark.parametrize(
    ("heading", "cell"), [("Max Utilization", "50%"), ("Available Power (VA)", "3680")]
)
def test_a_netbox_feeds_own_derating_is_used(heading, cell):
    header, row, *_ = FEEDS.splitlines()
    assert read_sheet(f"{header},{heading}\n{row},{cell}").caps == {"rack:dual": 3680}


HEADINGS = ["Name", "Rack", "PDU A", "Cap (kW)", "Rack cap", "Idle W", "Site", "Status", "", "x"]
HEADINGS += ["Power Panel", "Amperage", "Voltage", "Available Power (VA)", "Space", "Devices"]
cells = st.text("019.,' eEk W-%\u2019٣", max_size=7) | st.sampled_from(["Active", "17", "950"])


@given(st.lists(st.sampled_from(HEADINGS), unique=True), st.lists(st.lists(cells), max_size=3))
def test_any_table_is_valid_labels_and_caps_or_a_clear_error(header, rows):
    text = "\n".join(";".join(row[: len(header)]) for row in (header, *rows))
    try:
        sheet = read_sheet(text)
    except InvalidRequest:
        return
    assert (Labels(sheet.labels).nodes, Caps(sheet.caps).caps) == (sheet.labels, sheet.caps)


words = st.text("ab7 ,;|\"'é=", max_size=6).map(lambda text: f"x{text}x")


@given(
    st.dictionaries(words, st.dictionaries(st.sampled_from(["rack", "pool"]), words, min_size=1)),
    st.sampled_from(",;\t|"),
    st.permutations(["node", "rack", "pool"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_spreadsheet_writes_is_read_back(nodes, delimiter, columns, quoting):
    nodes |= {"n1": {"pool": "node"}}
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, delimiter=delimiter, quoting=quoting)
    writer.writeheader()
    writer.writerows({"node": node, **labels} for node, labels in nodes.items())
    assert read_sheet(text.getvalue()).labels == nodes


@given(st.lists(st.sampled_from(["node", "pdu", "sep=", "node,rack\n", *',;\t"\n#=']) | st.text()))
def test_any_text_is_valid_labels_or_a_clear_error(pieces):
    with contextlib.suppress(InvalidRequest):
        nodes = read_sheet("".join(pieces)).labels
        assert nodes
        assert Labels(nodes).nodes == nodes
