import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.hardware import rocm_json, smi_card, smi_mig, smi_xml
from wattshed import InvalidRequest
from wattshed_services.hardware.gpus import Gpu, parse_gpus

AMD_STATIC = {
    "gpu": 0,
    "asic": {"market_name": "AMD Instinct MI300X", "asic_serial": "0x00AB00000000CD01"},
    "bus": {"bdf": "0000:05:00.0"},
    "limit": {"socket_power": {"value": 750, "unit": "W"}},
    "vram": {"size": {"value": 196592, "unit": "MB"}},
    "numa": {"node": 1},
}
AMD_METRIC = {
    "gpu": 0,
    "power": {"socket_power": {"value": 133, "unit": "W"}},
    "usage": {"gfx_activity": {"value": 97, "unit": "%"}},
    "ecc": {"total_uncorrectable_count": 0},
}
MI300X = Gpu(
    vendor="amd",
    index=0,
    uuid="GPU-00ab00000000cd01",
    pci="0000:05:00.0",
    model="AMD Instinct MI300X",
    memory_bytes=196592 << 20,
    limit_watts=750,
    draw_watts=133,
    numa=1,
    busy=True,
)


def test_captures_give_their_recorded_values_and_other_meters_are_not_gpus(data):
    expected = json.loads((data / "hardware/expected.json").read_text())
    for name, want in expected.items():
        gpus = parse_gpus((data / "hardware" / name).read_text())
        if "gpus" not in want:
            assert gpus is None, name
            continue
        assert len({gpu.id for gpu in gpus}) == want["device_count"], name
        for gpu, card in zip(gpus, want["gpus"], strict=True):
            memory = card.get("memory_total_bytes") or card.get("memory_total_mib", 0) << 20
            assert gpu.memory_bytes == (memory or None), name
            assert (gpu.limit_watts, gpu.draw_watts) == (card["power_limit_w"], card["draw_w"]), (
                name
            )
            assert gpu.model == card.get("name", "").replace("0x1002", ""), name
            slices = [part.memory_bytes >> 20 for part in gpu.slices or ()]
            assert (slices, gpu.healthy) == (card.get("mig_memory_mib", []), True), name


@pytest.mark.parametrize(
    ("model", "slices", "profiles"),
    [
        ("NVIDIA A100-SXM4-40GB", [(9, 0, 14, 4864), (2, 0, 42, 19968)], ["1g.5gb", "3g.20gb"]),
        ("NVIDIA A100-SXM4-40GB", [(0, 0, 98, 40192)], ["7g.40gb"]),
        ("NVIDIA A100-SXM4-40GB", [(2, 0, 14, 19968), (2, 1, 14, 19968)], [None, None]),
        ("NVIDIA Z900", [(9, 0, 14, 4864)], [None]),
    ],
)
def test_a_mig_profile_is_named_only_where_it_follows_from_the_xml(model, slices, profiles):
    [gpu] = parse_gpus(smi_xml(smi_card(0, smi_mig(*slices), model)))
    assert [part.profile for part in gpu.slices] == profiles
    assert [part.id for part in gpu.slices] == [f"MIG-GPU-0/{s[0]}/{s[1]}" for s in slices]


@pytest.mark.parametrize("readable", [True, False])
@pytest.mark.parametrize(
    ("model", "card_mib", "profiles"),
    [
        ("A30", 24576, {"1g.6gb": (14, 5952), "2g.12gb": (28, 11968), "4g.24gb": (56, 24062)}),
        ("A100-SXM4-40GB", 40536, {"1g.5gb": (14, 4864), "1g.10gb": (14, 9856)}),
        ("A100 80GB PCIe", 81920, {"1g.10gb": (14, 9728), "7g.80gb": (98, 80896)}),
        ("H100 80GB HBM3", 81559, {"1g.10gb": (16, 9984), "1g.20gb": (26, 20096)}),
        ("H100 PCIe", 81559, {"2g.20gb": (30, 20096), "3g.40gb": (46, 40448)}),
        ("H100 NVL", 95830, {"1g.12gb": (16, 11008), "3g.47gb": (60, 47488)}),
        ("H200", 143771, {"1g.18gb": (16, 16384), "1g.35gb": (26, 33280)}),
        ("H200 NVL", 143771, {"3g.71gb": (60, 71424), "4g.71gb": (64, 71424)}),
        ("GH200 144G HBM3e", 146831, {"1g.18gb": (16, 17920), "2g.36gb": (32, 36096)}),
        ("B200", 183359, {"1g.23gb": (18, 20992), "1g.45gb": (30, 45312)}),
        ("B200", 183359, {"3g.90gb": (70, 91136), "4g.90gb": (72, 91136)}),
        ("GB200", 189471, {"2g.47gb": (38, 46592), "3g.93gb": (72, 93696)}),
        ("B300 SXM6 AC", 275040, {"1g.34gb": (18, 31232), "3g.135gb": (70, 136704)}),
        ("RTX PRO 6000 Blackwell Server Edition", 97887, {"1g.24gb": (46, 23680)}),
    ],
)
def test_mig_profiles_have_nvidias_names(model, card_mib, profiles, readable):
    mig = smi_mig(*((i, 0, *traits) for i, traits in enumerate(profiles.values())))
    card = smi_card(0, mig, f"NVIDIA {model}", mib=card_mib if readable else None)
    [gpu] = parse_gpus(smi_xml(card))
    assert [part.profile for part in gpu.slices] == list(profiles)


@pytest.mark.parametrize(
    "name",
    ["\x01\x1b[0m", "a<b && c", "&#1;", "\uffff", "GPU is lost", "</gpu></nvidia_smi_log>", "a\nb"],
)
def test_a_process_name_changes_nothing(name):
    def read(name):
        process = f"<type>C</type><process_name>{name}</process_name>"
        processes = f"<processes><process_info>{process}</process_info></processes>"
        return parse_gpus(smi_xml(smi_card(0, processes), smi_card(1, processes)))

    assert read(name) == read("python")
    assert [gpu.busy for gpu in read(name)] == [True, True]


def test_a_control_byte_elsewhere_hides_no_card():
    assert parse_gpus(smi_xml(smi_card(0, "<serial>\x02</serial>"))) == parse_gpus(smi_xml(0))


def test_only_computing_makes_a_card_or_a_slice_busy():
    def process(kind):
        ids = "<gpu_instance_id>2</gpu_instance_id><compute_instance_id>0</compute_instance_id>"
        return f"<processes><process_info>{ids}<type>{kind}</type></process_info></processes>"

    mig = smi_mig((9, 0, 14, 4864), (2, 0, 42, 19968))
    screen, job = parse_gpus(smi_xml(smi_card(0, process("G")), smi_card(1, mig + process("C"))))
    assert (screen.busy, job.busy) == (False, True)
    assert [part.busy for part in job.slices] == [False, True]


def xml(**texts):
    """`xml(a__b__c=1)` is `<a><b><c>1</c></b></a>`."""

    def nested(tags, text):
        return f"<{tags[0]}>{nested(tags[1:], text)}</{tags[0]}>" if tags else text

    return "".join(nested(path.split("__"), text) for path, text in texts.items())


DRAM_ERRORS = xml(ecc_errors__volatile__dram_uncorrectable=2)
DOUBLE_BITS = xml(ecc_errors__volatile__double_bit=xml(device_memory=2, total=2))
REMAPPED = xml(remapped_rows__remapped_row_unc=1)
RETIRED = xml(retired_pages__double_bit_retirement__retired_count=1)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (xml(gpu_reset_status__reset_required="Yes"), "action: reset"),
        (xml(gpu_recovery_action="Reset"), "action: reset"),
        (xml(gpu_recovery_action="Drain P2P"), "action: drain p2p"),
        (xml(remapped_rows__remapped_row_failure="Yes"), "replace it"),
        (xml(ecc_errors__aggregate__sram_threshold_exceeded="Yes"), "threshold"),
        (xml(ecc_errors__channel_repair_pending="Yes"), "pending"),
        (xml(fan_speed="GPU is lost"), "cannot reach it"),
        (DRAM_ERRORS, "uncorrected"),
        (DOUBLE_BITS, "uncorrected"),
        (DRAM_ERRORS + REMAPPED + xml(remapped_rows__remapped_row_pending="Yes"), "pending"),
        (xml(ecc_errors__volatile__sram_uncorrectable_parity=1) + REMAPPED, "uncorrected"),
        (xml(ecc_errors__volatile__double_bit=xml(l2_cache=1, total=1)) + RETIRED, "uncorrected"),
        (
            xml(mig_devices__mig_device__ecc_error_count__volatile_count__sram_uncorrectable=1),
            "uncorrected",
        ),
    ],
)
def test_a_fault_makes_only_its_card_unhealthy_and_says_why(fault, words):
    ailing, well = parse_gpus(smi_xml(smi_card(0, fault), 1))
    assert (ailing.healthy, well.healthy) == (False, True)
    assert words in ailing.fault


@pytest.mark.parametrize(
    "harmless",
    [
        DRAM_ERRORS + REMAPPED,
        DOUBLE_BITS + RETIRED,
        xml(ecc_errors__aggregate__dram_uncorrectable=5),
        xml(ecc_errors__volatile__dram_correctable=900),
        xml(gpu_recovery_action="Insufficient Permissions"),
    ],
)
def test_errors_that_are_old_corrected_or_repaired_are_no_fault(harmless):
    assert parse_gpus(smi_xml(smi_card(0, harmless)))[0].fault is None


def test_a_missing_or_shared_uuid_gives_way_to_the_pci_address():
    cards = (smi_card(i, uuid=uuid) for i, uuid in enumerate(["N/A", "GPU-x", "GPU-x", "GPU-y"]))
    ids = [gpu.id for gpu in parse_gpus(smi_xml(*cards))]
    assert ids == ["0000:10:00.0", "0000:11:00.0", "0000:12:00.0", "GPU-y"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE x [<!ENTITY a "aa">]><nvidia_smi_log>&a;</nvidia_smi_log>', "entities"),
        (smi_xml(0, 1)[:-40], "not whole XML"),
        ("<nvidia_smi_log>" + " " * (17 << 20), "over 16 MiB"),
    ],
    ids=["entities", "cut off", "huge"],
)
def test_bad_xml_is_refused_with_its_cause(text, cause):
    with pytest.raises(InvalidRequest, match=cause):
        parse_gpus(text)


@pytest.mark.parametrize("text", [smi_xml(0), rocm_json({"PCI Bus": "0000:07:00.0"})])
def test_notices_around_the_output_are_passed_over(text):
    assert parse_gpus(f"[me@gpu1 ~]$ tool\nWARNING: low power\n\n{text}\n$ ") == parse_gpus(text)


@pytest.mark.parametrize("wrap", [lambda card: [card], lambda card: {"gpu_data": [card]}])
@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"limit": {"ppt0": {"socket_power_limit": {"value": 750, "unit": "W"}}}},
        {"limit": {"max_power": "750 W"}, "vram": {"size": "196592 MB"}},
        {"limit": {"socket_power": 750}, "vram": {"size": 196592}},
    ],
)
def test_amd_smi_static_and_metric_are_merged_in_each_shape(wrap, shape):
    outputs = (json.dumps(wrap(card), indent=4) for card in (AMD_STATIC | shape, AMD_METRIC))
    assert parse_gpus("\n".join(outputs)) == [MI300X]


def test_amd_smi_sections_that_are_not_supported_are_unknown():
    card = dict.fromkeys(AMD_STATIC | AMD_METRIC, "N/A") | {"gpu": 2}
    assert parse_gpus(json.dumps([card])) == [Gpu(vendor="amd", index=2)]


def test_uncorrectable_errors_make_an_amd_card_unhealthy():
    [gpu] = parse_gpus(json.dumps([AMD_METRIC | {"ecc": {"total_uncorrectable_count": 2}}]))
    assert not gpu.healthy


def test_rocm_cards_are_counted_as_the_runtime_counts_them():
    first, second = ({"PCI Bus": f"0000:0{i}:00.0", "Unique ID": "0x0"} for i in (1, 2))
    gpus = parse_gpus(rocm_json(first | {"Node ID": "5"}, second | {"Node ID": "2"}))
    assert {gpu.id: gpu.index for gpu in gpus} == {"0000:01:00.0": 1, "0000:02:00.0": 0}


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["value", "unit"]), inner),
    max_leaves=3,
)
FIELDS = st.sampled_from(["socket_power", "size", "node", "bdf", "market_name", "asic_serial"])
SECTIONS = st.dictionaries(
    st.sampled_from([*AMD_STATIC, *AMD_METRIC]), st.dictionaries(FIELDS, VALUES) | VALUES
)
ROCM_FIELDS = st.sampled_from(
    ["Unique ID", "PCI Bus", "Card series", "Node ID", "Max Graphics Package Power (W)"]
)


def assert_sound(gpus):
    assert len({gpu.id for gpu in gpus}) == len(gpus)
    for gpu in gpus:
        assert gpu.model.isprintable()
        known = (gpu.limit_watts, gpu.draw_watts, gpu.memory_bytes)
        assert all(1 <= value < 1e15 for value in known if value is not None)


@given(st.lists(SECTIONS, max_size=2), st.lists(st.dictionaries(ROCM_FIELDS, VALUES), max_size=3))
def test_any_json_values_give_sound_cards(amd_smi, rocm_smi):
    assert_sound(parse_gpus(json.dumps([c | {"gpu": i} for i, c in enumerate(amd_smi)])) or [])
    gpus = parse_gpus(rocm_json(*rocm_smi)) or []
    assert len(gpus) == len(rocm_smi)
    assert_sound(gpus)


@given(st.data(), st.text(max_size=8))
def test_damaged_output_gives_sound_cards_or_a_clear_error(draws, junk):
    whole = [smi_xml(0, smi_card(1, smi_mig((9, 0, 14, 4864)))), json.dumps([AMD_STATIC], indent=1)]
    text = draws.draw(st.sampled_from(whole))
    start, cut = draws.draw(st.integers(0, len(text))), draws.draw(st.integers(0, 8))
    with contextlib.suppress(InvalidRequest):
        assert_sound(parse_gpus(text[:start] + junk + text[start + cut :]) or [])


def test_json_that_is_cut_off_never_gives_some_of_the_cards():
    text = json.dumps([AMD_STATIC, AMD_STATIC | {"gpu": 1}], indent=1)
    assert [end for end in range(len(text)) if parse_gpus(text[:end])] == []
