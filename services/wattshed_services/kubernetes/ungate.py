"""The way out: lifts Wattshed's gate from every pod. It needs no bus."""

import asyncio

from msgspec import field

from wattshed_services.kubernetes.api import Api, ApiError
from wattshed_services.kubernetes.notices import CLEARED, REASONS
from wattshed_services.kubernetes.objects import Object, Part
from wattshed_services.kubernetes.pods import GATE, Pod, PodSpec


class _Template(Part):
    """Of a pod, or in a CronJob of a Job."""

    spec: "_Spec"


class _Spec(PodSpec):
    template: _Template | None = None
    job_template: _Template | None = None

    @property
    def makes_gated_pods(self) -> bool:
        inner = self.template or self.job_template
        return self.has_gate or (inner is not None and inner.spec.makes_gated_pods)


class _Maker(Object):
    api = "/apis/apps/v1"

    spec: _Spec = field(default_factory=_Spec)


class Deployment(_Maker):
    plural = "deployments"


class StatefulSet(_Maker):
    plural = "statefulsets"


class DaemonSet(_Maker):
    plural = "daemonsets"


class Job(_Maker):
    api, plural = "/apis/batch/v1", "jobs"


class CronJob(_Maker):
    api, plural = "/apis/batch/v1", "cronjobs"


async def gated_pods(api: Api) -> list[Pod]:
    pods, _ = await api.list(Pod)
    return [pod for pod in pods if pod.is_gated and not pod.is_terminating]


async def lift_gates(api: Api) -> list[str]:
    """Gives the pods whose gate it lifted. One that changes meanwhile is read again."""
    lifted: list[str] = []
    while pods := await gated_pods(api):
        outcomes = await asyncio.gather(*(_lift(api, pod) for pod in pods))
        lifted += [pod.key for pod, is_lifted in zip(pods, outcomes, strict=True) if is_lifted]
        if all(outcomes):
            break
    return lifted


async def gating_templates(api: Api) -> list[str]:
    """The objects that would make more gated pods."""
    found = []
    for kind in (Deployment, StatefulSet, DaemonSet, Job, CronJob):
        makers, _ = await api.list(kind)
        found += [f"{kind.__name__} {one.key}" for one in makers if one.spec.makes_gated_pods]
    return found


async def _lift(api: Api, pod: Pod) -> bool:
    others = [gate for gate in pod.spec.scheduling_gates if gate.name != GATE]
    try:
        if pod.status.reason in REASONS:
            pod = await api.patch(pod, CLEARED, "/status")
        await api.patch(pod, {"spec": {"schedulingGates": others or None}})
    except ApiError as error:
        if error.is_outdated:
            return False
        raise
    return True
