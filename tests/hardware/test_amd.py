"""AMD's partitions, dies and names, from the tools' output to the inventory and the meter."""

import json

import pytest

from tests.support.hardware import rocm_json
from wattshed_services.discovery.cards import grantable
from wattshed_services.discovery.device_registry import DeviceRegistry
from wattshed_services.hardware.gpus import parse_gpus
from wattshed_services.telemetry.meters.cards import watts_of
from wattshed_services.telemetry.meters.values import NoReading

SECONDARY = "N/A (Secondary die)"


def rocm_smi(*devices):
    return rocm_json(
        *(
            {
                "PCI Bus": f"0000:{address}",
                "Card Series": model,
                "Unique ID": serial,
                "Max Graphics Package Power (W)": limit,
                "Average Graphics Package Power (W)": draw,
            }
            for address, model, serial, limit, draw in devices
        )
    )


def amd_smi(*devices):
    static = [
        {
            "gpu": index,
            "bus": {"bdf": f"0000:{address}"},
            "asic": {"market_name": model, "asic_serial": serial},
            "limit": {"socket_power": limit},
        }
        for index, (address, model, serial, limit, _) in enumerate(devices)
    ]
    metric = [
        {"gpu": index, "power": {"socket_power": 0 if draw == SECONDARY else draw}}
        for index, (*_, draw) in enumerate(devices)
    ]
    return f"{json.dumps(static)}\n{json.dumps(metric)}"


either_tool = pytest.mark.parametrize("tool", [rocm_smi, amd_smi])


def cards_of(text):
    gpus = parse_gpus(text)
    return list(grantable(gpus, DeviceRegistry().with_gpus(gpus)))


def boards_of(text):
    boards = {}
    for card in cards_of(text):
        boards.setdefault(card.parent or card.id, []).append(card.limit_watts)
    assert not any(card.parent == other.id for card in cards_of(text) for other in cards_of(text))
    return list(boards.values())


@either_tool
@pytest.mark.parametrize(
    "later",
    [
        lambda bus, n: (f"{bus}:00.{n}", "MI300X", f"0x{bus}", 750, 140),
        lambda bus, n: (f"{bus}:00.0", "MI300X", f"0x{bus}", 750, 140),
        lambda bus, n: (f"{bus}:00.{n}", "MI300X", f"0x{n}{bus}", 750, 140),
        lambda bus, n: (f"{bus}:00.{n}", "N/A", "N/A", "N/A", "N/A"),
    ],
    ids=["copies", "one address", "own serials", "blank"],
)
def test_partitions_are_cards_of_one_board_whose_draw_counts_once(tool, later):
    text = tool(
        *(
            later(bus, n) if n else (f"{bus}:00.0", "MI300X", f"0x{bus}", 750, 140)
            for bus in ("05", "26")
            for n in range(8)
        )
    )
    assert watts_of(parse_gpus(text)) == 280
    assert boards_of(text) == [[750] * 8] * 2
    assert len({card.visible_as or card.id for card in cards_of(text)}) == 16


@either_tool
def test_whole_cards_in_one_slot_of_a_virtual_machine_each_count(tool):
    text = tool(*((f"05:00.{n}", "MI210", f"0x1{n}", 300, 40) for n in range(2)))
    assert (watts_of(parse_gpus(text)), boards_of(text)) == (80, [[300], [300]])


def test_unpartitioned_cards_in_one_slot_each_count():
    whole = {"Card Series": "MI300X", "Compute Partition": "SPX"}
    text = rocm_json(*(whole | {"PCI Bus": f"0000:05:00.{n}"} for n in range(2)))
    assert len(boards_of(text)) == 2


def mi250(bus, draw):
    return f"{bus}:00.0", "AMD Instinct MI250X", f"0x{bus}", 0 if draw == SECONDARY else 560, draw


@either_tool
def test_an_mi250s_dies_are_one_board_whichever_has_the_sensor(tool):
    text = tool(mi250("11", 90), mi250("14", SECONDARY), mi250("31", SECONDARY), mi250("34", 400))
    assert watts_of(parse_gpus(text)) == 490
    assert boards_of(text) == [[560, 560]] * 2
    assert [card.id for card in cards_of(text)] == [f"GPU-{bus:016}" for bus in (11, 14, 31, 34)]


@either_tool
@pytest.mark.parametrize("last", [[("31", SECONDARY)], [("31", "N/A"), ("34", SECONDARY)]])
def test_a_module_whose_sensor_is_not_read_leaves_the_draw_unknown(tool, last):
    text = tool(mi250("11", 90), mi250("14", SECONDARY), *(mi250(*die) for die in last))
    with pytest.raises(NoReading, match="no draw is reported"):
        watts_of(parse_gpus(text))


def test_the_names_of_rocm_6_0_are_read():
    card = {
        "gpu": 0,
        "vram": {"vram_size_mb": 65520},
        "limit": {"max_power": 300, "current_power": 250},
        "power": {"current_power": 41},
        "usage": {"gfx_usage": 80},
        "ecc": {"total_uncorrectable": 1},
    }
    [gpu] = parse_gpus(json.dumps([card]))
    assert (gpu.memory_bytes, gpu.limit_watts, gpu.draw_watts) == (65520 << 20, 250, 41)
    assert (gpu.busy, gpu.healthy) == (True, False)


def test_a_marker_for_no_reading_is_unknown():
    assert (
        parse_gpus(json.dumps([{"gpu": 0, "power": {"socket_power": 65535}}]))[0].draw_watts is None
    )


def test_a_card_keeps_its_id_and_is_shown_by_the_runtimes_uuid_or_else_its_index():
    static = amd_smi(*((f"0{n}:00.0", "MI210", f"0xA{n}", 300, 40) for n in range(3)))
    uuids = ["GPU-00000000000000A0", "GPU-00000000000000f1", "GPU-0000000000000000"]
    listed = [
        {"gpu": n, "bdf": f"0000:0{n}:00.0", "hip_id": (n + 1) % 3, "hip_uuid": uuid}
        for n, uuid in enumerate(uuids)
    ]
    cards = cards_of(f"{static}\n{json.dumps(listed)}")
    assert {card.id: (card.visible_as, card.index) for card in cards} == {
        "GPU-00000000000000a0": (None, 1),
        "GPU-00000000000000a1": ("GPU-00000000000000f1", 2),
        "GPU-00000000000000a2": ("0", 0),
    }
