"""The Helm chart, installed on a real control plane. With no kubelet, its pods never start."""

import base64
import json

from tests.support.examples import ROOT
from tests.support.processes import NatsServer

CHART = ROOT / "deploy/helm/wattshed"
GATED = "gated"
"""The namespace that the policies cover."""


class Release:
    """Its pods match no node, so that they take no room from a test's."""

    def __init__(self, plane, name, *settings):
        self.plane, self.name = plane, name
        self.upgrade(*settings)
        secret = self.get("secret", f"{name}-passwords")["data"]
        self.passwords = {user: base64.b64decode(text).decode() for user, text in secret.items()}
        self.files = self.get("configmap", f"{name}-nats")["data"]
        self.token = plane.run(
            "kubectl", "-n", name, "create", "token", f"{name}-kubernetes"
        ).stdout

    def upgrade(self, *settings):
        self.plane.run(
            *("helm", "upgrade", "--install", self.name, CHART, "--create-namespace"),
            *(f"--namespace={self.name}", "--set=nodeSelector.is=nowhere"),
            *(f"--set={setting}" for setting in settings),
        )

    def get(self, *words):
        return json.loads(
            self.plane.run("kubectl", "-n", self.name, "get", *words, "-ojson").stdout
        )

    def kubeconfig(self, port=None):
        """As the front end's service account."""
        return self.plane.write_kubeconfig(f"{self.name}-{port}", self.token, self.name, port)

    def nats_server(self, folder):
        """With the chart's users and roles."""
        config = self.files["nats.conf"]
        server = NatsServer(folder, config[config.index("include roles.conf") :])
        (folder / "roles.conf").write_text(self.files["roles.conf"])
        server.env |= {f"{user.upper()}_PASSWORD": text for user, text in self.passwords.items()}
        return server

    def url(self, server, user):
        return server.url.replace("//", f"//{user}:{self.passwords[user]}@")
