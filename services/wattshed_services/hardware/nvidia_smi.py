"""NVIDIA cards from `nvidia-smi -q -x`."""

import re
from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from wattshed.errors import InvalidRequest
from wattshed_services.hardware.gpu import (
    Gpu,
    MigSlice,
    distinct,
    known_text,
    pci_address,
    size_bytes,
    watts,
    whole_number,
)
from wattshed_services.hardware.mig import profile_of
from wattshed_services.hardware.nvidia_health import Symptoms
from wattshed_services.hardware.tools import ask_tool

_MOST_CHARACTERS = 16 << 20  # a card with all its clock rates takes about 100,000
_START = re.compile(r"<\?xml|<!DOCTYPE|<nvidia_smi_log")
_END = "</nvidia_smi_log>"
# The section was renamed in schema 12. The module's and the memory's own are other things.
_POWER = ("gpu_power_readings", "power_readings")
_LIMIT = ("enforced_power_limit", "current_power_limit", "power_limit")
_DRAW = ("power_draw", "average_power_draw", "instant_power_draw")
_LOST = ("gpu is lost", "gpu requires reset")
_RECOVERY = re.compile("reset|reboot|drain|recover")  # and not the text of a failed query
# Any user can name a process, and nvidia-smi prints that name as it is.
_PROCESS_NAME = re.compile(r"<process_name>.{0,4096}?</process_name>(?=\s*<)", re.DOTALL)
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def read(timeout_seconds: float) -> list[Gpu] | None:
    return ask_tool(["nvidia-smi", "-q", "-x"], parse, timeout_seconds)


def parse(text: str) -> list[Gpu] | None:
    """None if the text is not this tool's. Lines around the document are passed over."""
    if "<nvidia_smi_log" not in text or not (start := _START.search(text)):
        return None
    if len(text) > _MOST_CHARACTERS:
        raise InvalidRequest(f"is over {_MOST_CHARACTERS >> 20} MiB; save one `nvidia-smi -q -x`")
    text = _NOT_XML.sub("", _PROCESS_NAME.sub("", text[start.start() :]))
    document, end, _ = text.partition(_END)
    try:
        root = ElementTree.fromstring(document + end)
    except DefusedXmlException:
        raise InvalidRequest(
            "declares XML entities, as nvidia-smi never does; remove them"
        ) from None
    except (ParseError, UnicodeError) as error:
        raise InvalidRequest(f"is not whole XML ({error}); save `nvidia-smi -q -x` again") from None
    return distinct([_gpu(index, card) for index, card in enumerate(root.iterfind("gpu"))])


def _gpu(index: int, card: Element) -> Gpu:
    uuid, model = known_text(card.findtext("uuid")), known_text(card.findtext("product_name")) or ""
    pci = pci_address(card.findtext("pci/pci_bus_id")) or pci_address(card.get("id"))
    memory_bytes = size_bytes(card.findtext("fb_memory_usage/total"))
    in_mig_mode = _word(card, "mig_mode/current_mig") == "enabled"
    return Gpu(
        vendor="nvidia",
        index=index,
        uuid=None if (uuid or "").lower() in _LOST else uuid,
        pci=pci,
        model=model,
        memory_bytes=memory_bytes,
        limit_watts=_power(card, _LIMIT),
        draw_watts=_power(card, _DRAW),
        fault=_symptoms(card).fault,
        busy=bool(_computing(card)),
        slices=tuple(_slices(card, uuid or pci, model, memory_bytes)) if in_mig_mode else None,
    )


def _word(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip().lower()


def _symptoms(card: Element) -> Symptoms:
    def says_yes(*paths: str) -> bool:
        return any(_word(card, path) == "yes" for path in paths)

    def count(*paths: str) -> int:
        found = (element.text for path in paths for element in card.iterfind(path))
        return sum(whole_number(text, 1 << 64) or 0 for text in found)

    action = known_text(_word(card, "gpu_recovery_action")) or ""
    if says_yes("gpu_reset_status/reset_required", "gpu_reset_status/drain_and_reset_recommended"):
        action = "reset"
    # Volta and older cards count `double_bit` errors by place; newer ones by SRAM and DRAM.
    volatile = "ecc_errors/volatile"
    in_dram = count(f"{volatile}/dram_uncorrectable", f"{volatile}/double_bit/device_memory")
    elsewhere = count(
        *(f"{volatile}/sram_uncorrectable{kind}" for kind in ("", "_parity", "_secded")),
        "mig_devices/mig_device/ecc_error_count/volatile_count/sram_uncorrectable",
    )
    return Symptoms(
        lost=any(words.strip(" []").lower() in _LOST for words in card.itertext()),
        recovery=action if _RECOVERY.search(action) else None,
        repair_failed=says_yes(
            "remapped_rows/remapped_row_failure", "ecc_errors/unrepairable_memory"
        ),
        repair_pending=says_yes(
            "remapped_rows/remapped_row_pending",
            "retired_pages/pending_retirement",
            "retired_pages/pending_blacklist",
            "ecc_errors/channel_repair_pending",
            "ecc_errors/tpc_repair_pending",
        ),
        sram_threshold=says_yes("ecc_errors/aggregate/sram_threshold_exceeded"),
        uncorrected=max(in_dram + elsewhere, count(f"{volatile}/double_bit/total")),
        in_dram=in_dram,
        replaced=count(
            "remapped_rows/remapped_row_unc", "retired_pages/double_bit_retirement/retired_count"
        ),
    )


def _power(card: Element, fields: tuple[str, ...]) -> float | None:
    readings = (watts(card.findtext(f"{part}/{field}")) for part in _POWER for field in fields)
    return next(filter(None, readings), None)


def _computing(card: Element) -> list[Element]:
    """The card's processes, but for those that only draw a screen."""
    return [p for p in card.iterfind("processes/process_info") if _word(p, "type") != "g"]


def _instance(element: Element) -> tuple[int | None, int | None]:
    return (
        whole_number(element.findtext("gpu_instance_id")),
        whole_number(element.findtext("compute_instance_id")),
    )


def _slices(
    card: Element, parent: str | None, model: str, card_bytes: int | None
) -> Iterator[MigSlice]:
    devices = {_instance(device): device for device in card.iterfind("mig_devices/mig_device")}
    busy = {_instance(process) for process in _computing(card)}
    siblings = Counter(gpu_instance for gpu_instance, _ in devices)
    for (gpu_instance, compute_instance), device in devices.items():
        if parent is None or gpu_instance is None or compute_instance is None:
            continue
        memory_bytes = size_bytes(device.findtext("fb_memory_usage/total"))
        processors = whole_number(device.findtext("device_attributes/shared/multiprocessor_count"))
        undivided = siblings[gpu_instance] == 1
        yield MigSlice(
            # The XML has no UUID for a slice. This is NVIDIA's other name for one.
            id=f"MIG-{parent}/{gpu_instance}/{compute_instance}",
            profile=profile_of(model, processors, memory_bytes, card_bytes) if undivided else None,
            memory_bytes=memory_bytes,
            busy=(gpu_instance, compute_instance) in busy,
        )
