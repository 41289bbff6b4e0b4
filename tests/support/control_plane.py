"""A real Kubernetes control plane on loopback, with no kubelet."""

import contextlib
import json
import secrets
import ssl
import subprocess
import time
from pathlib import Path

import httpx2
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.processes import BIN, Process, clean_environment, free_port

PROGRAMS = BIN.parent / "kubernetes/bin"


def _until(check, process):
    deadline = time.monotonic() + 120
    while True:
        with contextlib.suppress(OSError, httpx2.HTTPError):
            if check():
                return
        assert process.child.poll() is None, process.output()[-3000:]
        assert time.monotonic() < deadline, process.output()[-3000:]
        time.sleep(0.1)


class ControlPlane:
    """Use as `with ControlPlane(folder) as plane`. `scheduler_flags` are added to its own."""

    def __init__(self, folder, scheduler_flags=()):
        assert PROGRAMS.exists(), "the control plane is missing: run `make test-kubernetes`"
        self.folder, self._scheduler_flags = Path(folder), scheduler_flags
        self.port, self._token = free_port(), secrets.token_hex(16)
        self.certificate = self.folder / "apiserver.crt"
        self.kubeconfig = self.write_kubeconfig("admin", self._token)
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        with self._stack as stack:
            self._start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def client_options(self):
        """For httpx2, as the administrator. No other server has this certificate."""
        return {
            "base_url": f"https://127.0.0.1:{self.port}",
            "verify": ssl.create_default_context(cafile=self.certificate),
            "headers": {"Authorization": f"Bearer {self._token}"},
            "trust_env": False,
            "timeout": 60,
        }

    def write_kubeconfig(self, name, token, namespace="default", port=None):
        server = f"https://127.0.0.1:{port or self.port}"
        cluster = {"server": server, "certificate-authority": str(self.certificate)}
        context = {"cluster": "test", "user": name, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.touch(0o600)
        path.write_text(json.dumps(config))
        return path

    def run(self, program, *words, given=None, check=True):
        """kubectl or helm, as the administrator."""
        env = clean_environment(KUBECONFIG=str(self.kubeconfig), HOME=str(self.folder))
        argv = [PROGRAMS / program, *map(str, words)]
        done = subprocess.run(argv, input=given, env=env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    def _serve(self, program, *flags):
        process = Process([PROGRAMS / program, *flags], self.folder / f"{program}.log").start()
        self._stack.callback(process.kill)
        return process

    def _start(self):
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        etcd = self._serve(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            *(f"--{flag}-client-urls={store}" for flag in ("listen", "advertise")),
            *(f"--{flag}-peer-urls={peer}" for flag in ("listen", "initial-advertise")),
            f"--initial-cluster=default={peer}",
        )
        _until(lambda: "ready to serve client requests" in etcd.output(), etcd)
        for _ in range(3):  # so that there are versions which are too old to watch from
            httpx2.post(f"{store}/v3/kv/put", json={"key": "YQ=="}, trust_env=False, timeout=60)

        key, users = self.folder / "accounts.key", self.folder / "users.csv"
        pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        private = ec.generate_private_key(ec.SECP256R1())
        form = serialization.PrivateFormat.TraditionalOpenSSL
        key.write_bytes(private.private_bytes(pem, form, plain))
        users.write_text(f"{self._token},admin,admin,system:masters\n")
        self.api_server = self._serve(
            "kube-apiserver",
            *(f"--etcd-servers={store}", f"--cert-dir={self.folder}", f"--secure-port={self.port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24"),
            *(f"--token-auth-file={users}", "--authorization-mode=RBAC"),
            f"--service-account-issuer=https://127.0.0.1:{self.port}",
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        )
        _until(lambda: self._has("/readyz"), self.api_server)

        client = f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"
        self.scheduler = self._serve("kube-scheduler", *client, *self._scheduler_flags)
        manager = self._serve(
            "kube-controller-manager",
            *client,
            # Or a node with no kubelet would soon be taken for dead.
            "--controllers=*,-node-lifecycle-controller",
            f"--flex-volume-plugin-dir={self.folder / 'plugins'}",
        )
        _until(lambda: self._has("/api/v1/namespaces/default/serviceaccounts/default"), manager)

    def _has(self, path):
        with httpx2.Client(**self.client_options()) as client:
            return client.get(path).is_success
