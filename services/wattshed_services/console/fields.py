"""The fields of the forms. One table draws them, and words their errors with their labels."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from wattshed.names import HIERARCHY, LOCATION


class Field(NamedTuple):
    """Whatever its `hint` gives as an example can be typed. `key` is its name in a request."""

    name: str
    label: str
    hint: str = ""
    kind: Literal["text", "required", "check"] = "text"
    choices: tuple[str, ...] = ()
    key: str | None = None


OF_DIALOGS = {
    field.name: field
    for field in (
        Field("domain", "Domain", "rack:r12", "required"),
        Field("reason", "Reason", "shown in explanations"),
        Field("who", "Who", "your name, for the history"),
        Field("starts_in", "Starts", "now, 22:00 or in 30m", key="from"),
        Field("lasts", "Lasts", "for good, 4h or until 06:00", key="until"),
        Field("lead", "Start moving earlier by", "30m"),
        Field("level", "Cap", "80% or 24 kW", "required"),
        *(Field(level, level.capitalize()) for level in HIERARCHY),
        Field("pdu", "PDUs", "r12a,r12b"),
    )
}

DRY_RUN = {
    "Each shard needs": (
        Field("gpus", "GPUs", "2 or 0.5"),
        Field("gpu_memory", "GPU memory", "40GiB"),
        Field("gpu_models", "GPU models", "H100, A100"),
        Field("mig", "MIG profile", "1g.10gb"),
        Field("cpus", "Cores", "8"),
        Field("memory", "Memory", "64GiB"),
        Field("watts", "Watts", "700W"),
    ),
    "Shape and place": (
        Field("replicas", "Replicas", "1"),
        Field("shards", "Shards of each", "1"),
        Field("shards_per_node", "Shards on a node", "1"),
        Field("spread", "Spread", choices=("prefer", "strict", "none")),
        Field("keep_within", "Keep within", choices=("", *LOCATION)),
        Field("selector", "Selector", "room=hall"),
        Field("nodes", "Only nodes", "n1, n2"),
        Field("exclude_nodes", "Not on nodes", "n3"),
    ),
    "Cards": (
        Field("gpu_shares", "GPU shares", "1.5"),
        Field("min_gpu_watts", "Least card limit", "300W"),
        Field("strategy", "Strategy", choices=("evenly", "fill")),
        Field("affinity", "Affinity", choices=("prefer_single_node", "single_node", "interleaved")),
        Field("allow_fragments", "Allow fragments", kind="check"),
        Field("mix_models", "Mix models", kind="check"),
    ),
    "Team and line": (
        Field("team", "Team", "default"),
        Field("user", "User"),
        Field("priority", "Priority", "0"),
        Field("time_limit", "Time limit", "12h"),
        Field("queue", "Wait in line", kind="check"),
        Field("preemptible", "Preemptible", kind="check"),
    ),
}
OF_DRY_RUN = [field for section in DRY_RUN.values() for field in section]

_LISTS_OF_KEYS = re.compile(r"(?<=; give )\w+(?:(?:, | or )\w+)+$|(?<=cannot stand beside )\w+")


def reworded(message: str, fields: Iterable[Field]) -> tuple[str, str | None]:
    """An error with labels in place of a request's keys, and the field that it is about."""
    by_key = {key: field for field in fields for key in (field.name, field.key)}

    def label(word: re.Match[str]) -> str:
        return by_key[word[0]].label if word[0] in by_key else word[0]

    message = _LISTS_OF_KEYS.sub(lambda keys: re.sub(r"\w+", label, keys[0]), message)
    key, _, rest = message.partition(": ")
    field = by_key.get(key.partition("[")[0])
    if field is None:
        return message[:1].upper() + message[1:], None
    return f"{field.label}: {rest}", field.name
