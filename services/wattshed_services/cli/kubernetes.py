"""`wattshed ungate`, and what it shares with `wattshed serve kubernetes`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from wattshed.errors import InvalidRequest, WattshedError
from wattshed.units import counted
from wattshed_services.cli.output import Output, print_json, say, warn

Kubeconfig = Annotated[
    Path | None,
    Option(metavar="FILE", help="Else the pod's service account, KUBECONFIG or ~/.kube/config."),
]


def require_extra() -> None:
    if missing := [name for name in ("lightkube", "celpy") if not find_spec(name)]:
        raise InvalidRequest(
            f"Kubernetes needs {missing[0]}; install the extra: pip install 'wattshed[kubernetes]'"
        )


def ungate(
    kubeconfig: Kubeconfig = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the gated pods.")] = False,
    output: Output = "table",
) -> None:
    """Lift Wattshed's gate from every pod of a Kubernetes cluster. No cap is checked."""
    import asyncio

    require_extra()
    from wattshed_services.kubernetes import ungate
    from wattshed_services.kubernetes.api import Api, ApiError, load_config

    async def run() -> tuple[list[str], list[str]]:
        async with Api(load_config(kubeconfig)) as api:
            templates = await ungate.gating_templates(api)
            if dry_run:
                return [pod.key for pod in await ungate.gated_pods(api)], templates
            return await ungate.lift_gates(api), templates

    try:
        pods, templates = asyncio.run(run())
    except ApiError as error:
        raise WattshedError(error.message) from None
    if output == "json":
        print_json({"pods": pods, "templates": templates, "dry_run": dry_run})
        return
    for line in (*pods, f"{counted(len(pods), 'pod')} {'would be ' * dry_run}ungated"):
        say(line)
    for name in templates:
        warn(f"{name} has the gate in its template; remove it, or its next pods will wait")
