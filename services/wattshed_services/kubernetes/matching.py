"""Kubernetes' rules for selectors, affinity and taints."""

from collections.abc import Mapping

from wattshed_services.kubernetes.objects import Node, NodeSelector, NodeTerm, Requirement, Taint
from wattshed_services.kubernetes.pods import Pod, PodTerm, Toleration

HOSTNAME = "kubernetes.io/hostname"
CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


def selects(selector: NodeSelector | None, node: Node) -> bool:
    return selector is None or any(_matches(term, node) for term in selector.node_selector_terms)


def untolerated(pod: Pod, node: Node) -> Taint | None:
    """The first taint that keeps the pod off the node. A cordon counts as one."""
    for taint in (*[CORDON] * node.spec.unschedulable, *node.spec.taints):
        is_hard = taint.effect in ("NoSchedule", "NoExecute")
        if is_hard and not any(_tolerates(one, taint) for one in pod.spec.tolerations):
            return taint
    return None


def repels(pod: Pod, term: PodTerm, other: Pod) -> bool:
    """Whether a term of a pod's anti-affinity is about the other pod.

    Namespaces' labels are not watched, so a selector of them counts only if it selects all.
    """
    namespace, wanted, spaces = (
        other.metadata.namespace,
        term.label_selector,
        term.namespace_selector,
    )
    if spaces is None:
        is_within = namespace in (term.namespaces or (pod.metadata.namespace,))
    else:
        is_within = namespace in term.namespaces or not (
            spaces.match_labels or spaces.match_expressions
        )
    labels = other.metadata.labels
    return (
        is_within
        and wanted is not None
        and wanted.match_labels.items() <= labels.items()
        and all(_meets(labels, one) for one in wanted.match_expressions)
    )


def _matches(term: NodeTerm, node: Node) -> bool:
    """An empty term matches no node."""
    fields = {"metadata.name": node.metadata.name}
    return (
        bool(term.match_expressions or term.match_fields)
        and all(_meets(node.metadata.labels, one) for one in term.match_expressions)
        and all(_meets(fields, one) for one in term.match_fields)
    )


def _meets(labels: Mapping[str, str], requirement: Requirement) -> bool:
    value, operator = labels.get(requirement.key), requirement.operator
    if operator in ("In", "NotIn"):
        return (value in requirement.values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    return _compares(value or "", operator, "".join(requirement.values))


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.key not in ("", taint.key) or toleration.effect not in ("", taint.effect):
        return False
    if toleration.operator in ("Gt", "Lt"):
        return _compares(taint.value, toleration.operator, toleration.value)
    return toleration.operator == "Exists" or toleration.value == taint.value


def _compares(value: str, operator: str, bound: str) -> bool:
    try:
        return int(value) > int(bound) if operator == "Gt" else int(value) < int(bound)
    except ValueError:
        return False
