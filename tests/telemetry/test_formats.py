"""Each format's rules, on real captures and on generated replies."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattshed import InvalidRequest, limits
from wattshed_services.telemetry.meters.redfish import Pointer
from wattshed_services.telemetry.meters.saved import parse_saved, read_saved

APC = "1.3.6.1.4.1.318.1.1.26.4.3.1.5"
RARITAN = "1.3.6.1.4.1.13742.6"
CYBERPOWER = "1.3.6.1.4.1.3808.1.1"

watts = st.integers(1, 9000)
no_number = st.sampled_from([None, -1, -0.5, "N/A", "", "NaN", "inf", True, [], {}, 1e300])


def read(reply):
    return parse_saved(reply if isinstance(reply, str) else json.dumps(reply)).watts


def dcmi(instant, state, gap="\n"):
    return (
        f"    Instantaneous power reading:       {instant} Watts\n"
        "    Average power reading over sample period:    7 Watts\n"
        f"    IPMI timestamp: Mon Aug  1 21:22:51 2016{gap}    Sampling period: 00699043 Seconds.\n"
        f"    Power reading state is:            {state}\n"
    )


def test_every_capture_gives_its_known_draw(data):
    expected = json.loads((data / "hardware/expected.json").read_text())
    for name, known in expected.items():
        if not name.startswith("power-traces/"):
            draw = known.get("total_draw_w", known.get("gpus", [known])[0]["draw_w"])
            saved = read_saved(data / "hardware" / name)
            assert saved.watts == pytest.approx(draw), name
            assert (saved.error is None) == (draw is not None), name


@given(
    st.lists(st.lists(watts, min_size=1, max_size=7), min_size=1, max_size=8),
    st.text('a ,{}="\\#', max_size=8),
    st.sampled_from(["", " 1700000000000"]),
    st.randoms(use_true_random=False),
)
def test_dcgm_counts_each_card_once_at_its_highest_copy(cards, pod, timestamp, random):
    lines = [
        f'DCGM_FI_DEV_{metric}{{gpu="0",pod={json.dumps(pod)},UUID="GPU-{card}",GPU_I_ID="{mig}"}} '
        f"{value:e}{timestamp}"
        for card, copies in enumerate(cards)
        for mig, value in enumerate(copies)
        for metric in ("POWER_USAGE", "POWER_USAGE_INSTANT", "POWER_MGMT_LIMIT", "GPU_TEMP")
    ]
    random.shuffle(lines)
    text = "\n".join(["# HELP DCGM_FI_DEV_POWER_USAGE Power draw (in W).", *lines])
    assert read(text) == sum(map(max, cards))


@pytest.mark.parametrize("value", ["NaN", "+Inf", "-1", "140737488355328", "N/A", "", "0"])
def test_dcgm_with_one_unknown_card_is_unknown(value):
    line = 'DCGM_FI_DEV_POWER_USAGE{{gpu="{}"}} {}\n'.format
    assert read(line(0, 70) + line(1, value)) is None


@pytest.mark.parametrize(
    ("text", "draw"),
    [
        ('DCGM_FI_DEV_POWER_USAGE_INSTANT{gpu="0"} 70', 70),
        ('dcgm_power_usage{gpu="0",uuid="a"} 70\ndcgm_power_usage{gpu="1",uuid="b"} 5', 75),
        ('DCGM_FI_DEV_GPU_TEMP{gpu="0"} 70', None),
        ('DCGM_FI_DEV_POWER_USAGE{gpu="0"} 70\nDCGM_FI_DEV_POWER_USAGE_INSTANT{gpu="1"} 5', 75),
    ],
)
def test_dcgm_takes_the_best_power_metric_there_is(text, draw):
    assert read(text) == draw


@pytest.mark.parametrize(
    ("other", "error"),
    [
        ('DCGM_FI_DEV_GPU_TEMP{gpu="1",UUID="GPU-b"} 70', "no draw is reported by GPU-b"),
        ('DCGM_FI_DEV_XID_ERRORS{gpu="1",err_msg="fell {off}"} 79', "no draw is reported by GPU 1"),
        ("DCGM_FI_DEV_COUNT 2", "the host has 2 cards, but the exporter reports 1"),
        ('DCGM_FI_DEV_GPU_TEMP{gpu="0"} 70', None),
        ('DCGM_FI_PROF_SM_ACTIVE{gpu="0",UUID="GPU-a",GPU_I_ID="3"} 1', None),
        ('DCGM_FI_DEV_POWER_USAGE{gpu="0",UUID="GPU-a",GPU_I_ID="3"} 65535', None),
        ('DCGM_FI_DEV_NVSWITCH_TEMPERATURE_CURRENT{nvswitch="1"} 40', None),
        ('DCGM_FI_DEV_CPU_UTIL_TOTAL{cpu="1"} 0.4', None),
    ],
)
def test_dcgm_needs_the_draw_of_every_card_that_any_metric_shows(other, error):
    saved = parse_saved(f'{other}\nDCGM_FI_DEV_POWER_USAGE{{gpu="0",UUID="GPU-a"}} 300\n')
    assert (saved.watts, saved.error) == (None if error else 300, error)


SERVERS = {
    "dcgm": 'DCGM_FI_DEV_POWER_USAGE{{gpu="0"}} {}'.format,
    "ipmi": lambda value: dcmi(value, "activated"),
    "power": lambda value: json.dumps({"PowerControl": [{"PowerConsumedWatts": value}]}),
    "metrics": lambda value: json.dumps({"PowerWatts": {"Reading": value}}),
    "sensor": lambda value: json.dumps({"ReadingUnits": "W", "Reading": value}),
}
PDUS = {
    "redfish": lambda value: json.dumps(
        {"@odata.id": "/PowerEquipment/RackPDUs/1/Metrics", "PowerWatts": {"Reading": value}}
    ),
    "apc": f"{APC}.1|2|{{}}".format,
    "raritan": f"{RARITAN}.3.3.4.1.7.1.1.5|66|1\n{RARITAN}.5.2.3.1.4.1.1.5|66|{{}}".format,
    "cyberpower": f"{CYBERPOWER}.6.4.4.1.7.1|66|{{}}".format,
    "servertech": "1.3.6.1.4.1.1718.4.1.3.3.1.3.1.1|2|{}".format,
    "eaton": "1.3.6.1.4.1.534.6.6.7.3.5.1.4.0.1|2|{}".format,
    "vertiv": "1.3.6.1.4.1.21239.5.2.3.1.1.9.1|66|{}".format,
}


@pytest.mark.parametrize("reply", [*SERVERS.values(), *PDUS.values()], ids=[*SERVERS, *PDUS])
@pytest.mark.parametrize("marker", [32767, 65535, 0x7FFF_FFFF, 0xFFFF_FFFF, 4294.967295])
def test_a_marker_for_no_reading_is_unknown_in_every_format(reply, marker):
    saved = parse_saved(reply(marker))
    assert saved.watts is None
    assert f"reads {marker}, which is a marker" in saved.error


@pytest.mark.parametrize("reply", SERVERS.values(), ids=SERVERS)
def test_a_server_or_card_that_reads_nothing_or_megawatts_is_unknown(reply):
    assert "reads 0 W, which no running" in parse_saved(reply(0)).error
    assert "more than any" in parse_saved(reply(12_000_000)).error


@pytest.mark.parametrize("reply", PDUS.values(), ids=PDUS)
def test_a_pdu_may_draw_nothing(reply):
    assert read(reply(0)) == 0


def test_a_real_overload_counts():
    assert read(dcmi(19_800, "activated")) == 19_800
    assert read(PDUS["redfish"](70_000)) == read(PDUS["eaton"](70_000)) == 70_000


@given(watts | no_number, st.sampled_from([{}, {"PhysicalContext": "Chassis"}]), st.data())
def test_redfish_power_is_the_chassis_entry_alone(value, context, data):
    entries = [
        {"PowerConsumedWatts": value, "PowerMetrics": {"AverageConsumedWatts": 0}} | context,
        {"PowerConsumedWatts": 99, "PhysicalContext": "CPUSubsystem"},
        {"PowerConsumedWatts": 14, "Name": "Memory Sub-system Power"},
    ]
    power = {
        "PowerControl": data.draw(st.permutations(entries)),
        "PowerSupplies": [{"PowerInputWatts": 900}],
    }
    assert read(power) == (value if type(value) is int and value >= 0 else None)


@pytest.mark.parametrize(
    ("resource", "draw"),
    [
        ({"PowerControl": {"PowerConsumedWatts": "180"}}, 180),
        ({"PowerControl": []}, None),
        ({"PowerControl": [{"PowerConsumedWatts": 0}]}, None),
        ({"PowerControl": [{"PowerConsumedWatts": 0, "Status": {"State": "Disabled"}}]}, None),
        ({"PowerControl": [{"PowerConsumedWatts": 9, "Status": {"State": "Absent"}}]}, None),
        (
            {"PowerWatts": {"Reading": 825, "ApparentVA": 900}, "PowerLimitWatts": {"Reading": 5}},
            825,
        ),
        ({"PowerWatts": None, "PowerLimitWatts": {"Reading": 587}}, None),
        ({"@odata.id": "/s", "ReadingUnits": "W", "Reading": 40.5}, 40.5),
        ({"@odata.id": "/s", "ReadingUnits": "Cel", "Reading": 40.5}, None),
        ({"ReadingType": "Current", "ReadingUnits": "Watts", "Reading": 640}, 640),
        ({"ReadingType": "Current", "ReadingUnits": "A", "Reading": 6}, None),
        ({"ReadingType": "Power", "ReadingUnits": "kW", "Reading": 6.4}, 6400),
        ({"ReadingType": "Power", "ReadingUnits": "%", "Reading": 64}, None),
        ({"@odata.id": "/pdu", "Metrics": {"PowerWatts": {"Reading": 6438}}}, 6438),
    ],
)
def test_redfish_resources_read_by_their_schemas(resource, draw):
    assert read(resource) == draw


@pytest.mark.parametrize(
    ("pointer", "result"),
    [
        ("/Oem/Acme/In~1Out/1", 410),
        ("/Oem/Acme/Total", 1500),
        ("/Oem/Acme/Total/Reading", 1500),
        ("/Oem/Acme/Spare/Watts", "the sensor is Absent"),
        ("/Oem/Acme/In~1Out/0", "marker"),
        ("/Oem/Acme/In~1Out/2", "has no '2'"),
        ("/Oem/Acme/In~1Out", "no draw is reported"),
        ("/Oem/acme/Total", "has no 'acme'"),
    ],
)
def test_a_pointer_leads_to_a_value_or_a_sensor(pointer, result):
    acme = {
        "In/Out": [65535, "410"],
        "Total": {"Reading": 1.5, "ReadingUnits": "kW"},
        "Spare": {"Watts": 7, "Status": {"State": "Absent"}},
    }
    saved = parse_saved(json.dumps({"Oem": {"Acme": acme}}), Pointer(pointer))
    assert result in saved.error if isinstance(result, str) else saved.watts == result


@pytest.mark.parametrize(("instant", "draw"), [(412, 412), (0, None), (65535, None)])
def test_a_deactivated_value_that_is_trusted_must_still_be_possible(instant, draw):
    assert parse_saved(dcmi(instant, "deactivated"), trust_deactivated=True).watts == draw


@given(watts, st.sampled_from(["activated", "deactivated"]), st.sampled_from(["\n", ""]))
def test_ipmi_is_the_instant_value_while_activated(instant, state, gap):
    assert read(dcmi(instant, state, gap)) == (instant if state == "activated" else None)


def test_ipmi_cut_short_of_its_state_is_unknown():
    assert read(dcmi(319, "deactivated").partition("    IPMI")[0]) is None


@given(st.lists(st.integers(-1, 3000), min_size=1, max_size=4))
def test_apc_is_hundredths_of_kilowatts_and_minus_one_is_unknown(units):
    walk = [f"{APC}.{unit}|2|{value}" for unit, value in enumerate(units, 1)]
    text = "\n".join([*walk, f"{APC}0.1|2|5", "1.3.6.1.4.1.318.1.1.12.1.16.0|2|192"])
    assert read(text) == (None if -1 in units else 10 * sum(units))


@given(
    st.lists(
        st.tuples(watts, st.integers(0, 3), st.sampled_from([4, 4, -1])), min_size=1, max_size=4
    )
)
def test_raritan_scales_each_inlets_active_power_by_its_own_digits(inlets):
    text = "".join(
        f"{RARITAN}.3.3.4.1.7.1.{inlet}.{sensor}|66|{digits}\n"
        f"{RARITAN}.5.2.3.1.3.1.{inlet}.{sensor}|2|{state}\n"
        f"{RARITAN}.5.2.3.1.4.1.{inlet}.{sensor}|66|{value}\n"
        for inlet, (value, digits, state) in enumerate(inlets, 4)
        for sensor in (1, 5, 6, 25)
    )
    known = all(state != -1 for _, _, state in inlets)
    assert read(text) == (pytest.approx(sum(v / 10**d for v, d, _ in inlets)) if known else None)


def test_raritan_without_its_scale_is_unknown():
    assert read(f"{RARITAN}.5.2.3.1.4.1.1.5|66|242") is None


@given(st.lists(watts, min_size=1, max_size=3), st.booleans())
def test_cyberpower_counts_each_phase_once_in_either_table(phases, has_new_table):
    rows = [(0, value) for value in phases] + [(1, sum(phases))]
    text = "".join(
        f"{CYBERPOWER}.3.2.3.1.1.5.{row}|2|{bank}\n{CYBERPOWER}.3.2.3.1.1.7.{row}|2|{value}\n"
        + (f"{CYBERPOWER}.6.4.4.1.7.{row}|66|{value}\n" if has_new_table and not bank else "")
        for row, (bank, value) in enumerate(rows, 1)
    )
    assert read(text) == sum(phases)


@pytest.mark.parametrize(
    ("maker", "values", "draw"),
    [
        # Server Technology: an alarm counts, but not the last value of a cord that is lost.
        ("1718.4.1.3.3.1", {"3.1.1": 900, "3.2.1": 80, "4.1.1": 17, "4.2.1": 0, "5.1.1": 7}, 980),
        ("1718.4.1.3.3.1", {"3.1.1": 900, "3.2.1": 80, "4.2.1": 8}, None),
        ("1718.3.2.2.1", {"12.1.1": 900, "12.1.2": 80, "6.1.1": 5, "13.1.1": 7}, 980),
        ("1718.3.2.2.1", {"12.1.1": 900, "12.2.1": 0, "6.2.1": 7}, None),
        # Eaton: the table of totals, else the row that is a total, else the phases.
        ("534.6.6.7.3", {"5.1.4.0.1": 980, "4.1.4.0.1.1": 900, "4.1.2.0.1.1": 1}, 980),
        ("534.6.6.7.3.4.1", {"2.0.1.1": 1, "2.0.1.2": 4, "4.0.1.1": 980, "4.0.1.2": 980}, 980),
        ("534.6.6.7.3.4.1", {"2.0.1.1": 1, "2.0.1.2": 2, "4.0.1.1": 900, "4.0.1.2": 80}, 980),
        ("534.6.6.7.3.4.1", {"2.0.1.1": 1, "2.0.1.2": 2, "4.0.1.1": 900, "4.0.1.2": -1}, None),
        ("534.6.6.7", {"3.5.1.4.0.1": 900, "3.5.1.4.1.1": 80, "1.2.1.30.1": 0}, 980),
        ("534.6.6.7", {"3.5.1.4.0.1": 900, "3.5.1.4.1.1": 80, "1.2.1.30.1": 1}, None),
        ("21239.5.2.3.1.1", {"9.1": 900, "9.2": 80, "5.1": 1, "5.2": 1, "10.1": 7}, 980),
        ("21239.5.2.3.1.1", {"9.1": 900, "9.2": 0, "5.1": 1, "5.2": 0}, None),
        ("476.1.42.3.8.30.20.1", {"65.1.1": 900, "65.2.1": 80, "70.1.1": 7}, 980),
        # A unit, inlet or phase that is listed with no power is not left out of the sum.
        ("318.1.1.26.4.3.1", {"5.1": 90, "2.1": 1, "2.2": 2}, None),
        ("3808.1.1.6.4.4.1", {"7.1": 900, "2.1": 1, "2.2": 1}, None),
        ("13742.6", {"5.2.3.1.4.1.1.5": 9, "3.3.4.1.7.1.1.5": 0, "5.2.3.1.4.1.2.1": 4}, None),
        ("1718.4.1.3.3.1", {"3.1.1": 900, "4.2.1": 0}, None),
        ("534.6.6.7", {"3.5.1.4.0.1": 900, "1.2.1.30.1": 0}, None),
    ],
)
def test_a_pdu_is_the_sum_of_its_inputs_while_all_are_measured(maker, values, draw):
    lines = (f"1.3.6.1.4.1.{maker}.{oid}|2|{value}\n" for oid, value in values.items())
    assert read("".join(lines)) == draw


@pytest.mark.parametrize("text", [f"{APC}.1|4x|3132", "1.3.6.1.4.1.534.1.0|2|12"])
def test_a_walk_with_no_usable_value_is_unknown(text):
    assert read(text) is None


KEYS = "PowerControl PowerWatts Reading Metrics Status State @odata.id PowerConsumedWatts Name"
resources = st.recursive(
    no_number | watts | st.floats(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=8,
)


@st.composite
def damaged(draw):
    text = draw(
        st.sampled_from(
            [
                dcmi(186, "activated"),
                'DCGM_FI_DEV_POWER_USAGE{gpu="0",UUID="a"} 70.5\n',
                f"{RARITAN}.3.3.4.1.7.1.1.5|66|1\n{RARITAN}.5.2.3.1.4.1.1.5|66|242\n",
                "1.3.6.1.4.1.534.6.6.7.3.4.1.2.0.1.1|2|4\n1.3.6.1.4.1.534.6.6.7.1.2.1.30.0|2|0\n",
                f"{CYBERPOWER}.6.4.4.1.2.1|2|1\n{CYBERPOWER}.6.4.4.1.7.1|66|219\n",
            ]
        )
    )
    at, cut = draw(st.integers(0, len(text))), draw(st.integers(0, 9))
    return text[:at] + draw(st.text('-9e.|"{}=,\\ \n²', max_size=12)) + text[at + cut :]


@pytest.mark.parametrize("replies", [damaged(), resources.map(json.dumps), st.text()])
@given(st.data())
def test_any_reply_gives_a_sane_draw_or_a_reason(replies, data):
    try:
        saved = parse_saved(data.draw(replies))
    except InvalidRequest:
        return
    assert saved.error if saved.watts is None else 0 <= saved.watts <= limits.WATTS
