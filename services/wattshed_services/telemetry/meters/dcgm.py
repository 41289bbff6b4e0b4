"""The draw of a node's cards, from dcgm-exporter's Prometheus text."""

import contextlib
import re
from collections import defaultdict
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from wattshed_services.telemetry.meters.settings import Read, Shared
from wattshed_services.telemetry.meters.values import CARD, NoReading, Raw, number
from wattshed_services.telemetry.meters.web import WebSettings

Labels = dict[str, str]

_METRICS = ("DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_POWER_USAGE_INSTANT", "dcgm_power_usage")
"""Best first: the average over a second, the instant value, and the first exporter's name."""
_ANY_METRIC = re.compile(r"^[ \t]*(?:# (?:HELP|TYPE) )?(?:DCGM_FI|dcgm)_\w+[{ \t]", re.MULTILINE)
_ANY_LABELS = re.compile(r"^[ \t]*(?:DCGM|dcgm)_\w+[ \t]*(\{.*\})", re.MULTILINE)


class DcgmSettings(WebSettings, kw_only=True):
    cards_only: bool = True

    def prepare(self, folder: Path) -> Read:
        site = self.site(folder, "http", "/metrics")

        async def read(shared: Shared) -> float:
            return watts_in((await site.get(shared)).decode(errors="replace"))

        return read


def recognises(text: str) -> bool:
    return bool(_ANY_METRIC.search(text))


def watts_in(text: str) -> float:
    """The exporter leaves out a value that it cannot read, so other metrics tell what is there."""
    metrics = [samples for metric in _METRICS if (samples := _samples(text, metric))]
    if not metrics:
        raise NoReading(f"there is no {_METRICS[0]}; add it to the exporter's counters")
    cards = _Cards(text)
    draws: dict[str, float] = {}
    for samples in metrics:
        copies = defaultdict(list)
        for labels, value in samples:
            copies[cards.name(labels)].append(value)
        draws = {card: _highest(card, values) for card, values in copies.items()} | draws
    counts = (number(value) or 0 for _, value in _samples(text, "DCGM_FI_DEV_COUNT"))
    if (count := max(counts, default=0)) > len(cards.names | draws.keys()):
        raise NoReading(f"the host has {count:g} cards, but the exporter reports {len(draws)}")
    return CARD.total({card: Raw(draws.get(card)) for card in sorted(cards.names | draws.keys())})


class _Cards:
    """The cards that any metric is about. Switches and processors have other labels."""

    def __init__(self, text: str) -> None:
        described = []
        # A scrape has hundreds of lines, but few sets of labels.
        for labels in dict.fromkeys(_ANY_LABELS.findall(text)):
            with contextlib.suppress(NoReading):
                described.append(_sample(f"metric{labels} 0")[0])
        self._uuids = {_place(labels): labels["uuid"] for labels in described if labels.get("uuid")}
        self.names = {self.name(one) for one in described if one.get("uuid") or one.get("gpu")}

    def name(self, labels: Labels) -> str:
        return labels.get("uuid") or self._uuids.get(_place(labels), _place(labels))


def _place(labels: Labels) -> str:
    return f"{labels.get('hostname', '')} GPU {labels.get('gpu', '')}".strip()


def _highest(card: str, copies: list[float]) -> float:
    """Each MIG slice, and each pod on a shared card, repeats the card's draw, a moment apart.

    With no copy that can be true, the first stands for them, and the sum says what is wrong.
    """
    believed = []
    for copy in copies:
        with contextlib.suppress(NoReading):
            believed.append(CARD.watts(card, Raw(copy)))
    return max(believed, default=copies[0])


def _samples(text: str, metric: str) -> list[tuple[Labels, float]]:
    return list(map(_sample, re.findall(rf"^[ \t]*({metric}[{{ \t].*)", text, re.MULTILINE)))


def _sample(line: str) -> tuple[Labels, float]:
    try:
        sample = next(iter(text_string_to_metric_families(line))).samples[0]
    except (ValueError, IndexError, OverflowError, StopIteration):
        raise NoReading(f"a line is not Prometheus text: {line[-60:]!r}") from None
    return {key.lower(): value for key, value in sample.labels.items()}, sample.value
