"""A waiting workload's decision as a message for `kubectl describe`."""

from wattshed import Decision
from wattshed_services.kubernetes.eligibility import Eligible

_OF_THE_PODS_OWN_RULES = "node_list"


def why_it_waits(decision: Decision, eligible: Eligible) -> tuple[str, str]:
    """The message, and its topic: what is left of it without the figures."""
    head = "Waiting in Wattshed's line"
    if waiting := decision.waiting:
        head += f" at position {waiting.position:,}"
        if waiting.expected_start:
            head += f", to start by {waiting.expected_start:%Y-%m-%d %H:%M} UTC"
    reasons = [one for one in decision.rejections if one.reason != _OF_THE_PODS_OWN_RULES]
    sentences = [one.message for one in reasons]
    if eligible.closed:
        sentences.append(f"it cannot have {eligible.sentence()}")
    topics = {f"{one.reason} {one.domain}" for one in reasons} | {*eligible.closed.values()}
    return f"{head}: {'; '.join(sentences)}", ",".join(sorted(topics))
