"""Certificates, nkeys and JWTs for tests, and a server that runs the files in deploy/nats."""

import base64
import datetime
import ipaddress
import json
import os
import shutil
import subprocess
from pathlib import Path

import nkeys
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.processes import NatsServer
from wattshed import BusOptions

DEPLOY = Path(__file__).parents[2] / "deploy" / "nats"
USERS = ("services", "operator", "controller", "observer", "meters", "agent-gpu1")


class Certificate:
    """A certificate for 127.0.0.1 in NAME.pem and NAME.key. With no issuer it is a CA."""

    def __init__(self, folder, name, issuer=None):
        self.pem, self.key = folder / f"{name}.pem", folder / f"{name}.key"
        self.private = ec.generate_private_key(ec.SECP256R1())
        self.name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        signer, public = issuer or self, self.private.public_key()
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            signer.name, self.name, public, x509.random_serial_number(), now - day, now + day
        )
        is_ca = issuer is None
        for extension in (
            x509.BasicConstraints(is_ca, None),
            x509.KeyUsage(True, False, False, False, False, is_ca, False, False, False),
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.private.public_key()),
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]),
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        signed = builder.sign(signer.private, hashes.SHA256())
        self.pem.write_bytes(signed.public_bytes(serialization.Encoding.PEM))
        self.write_key(serialization.NoEncryption())

    def write_key(self, encryption):
        pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        self.key.write_bytes(self.private.private_bytes(pem, pkcs8, encryption))


class Nkey:
    def __init__(self, prefix=nkeys.PREFIX_BYTE_USER):
        self.seed = nkeys.encode_seed(os.urandom(32), prefix).decode()
        self._pair = nkeys.from_seed(self.seed.encode())
        self.public = self._pair.public_key.decode()

    def issue(self, subject, kind, **claims):
        """A JWT about the key `subject`, as nsc would write it."""
        body = {"iss": self.public, "sub": subject.public, "name": kind}
        body["nats"] = {"type": kind, "version": 2} | claims
        parts = ({"typ": "JWT", "alg": "ed25519-nkey"}, body)
        signed = ".".join(_base64(json.dumps(part).encode()) for part in parts)
        return f"{signed}.{_base64(self._pair.sign(signed.encode()))}"

    def credentials(self, user):
        jwt = self.issue(user, "user", subs=-1, data=-1, payload=-1)
        return (
            f"-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{user.seed}\n------END USER NKEY SEED------\n"
        )


def _base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class ShippedServer(NatsServer):
    """Runs deploy/nats/FILE, changed only as that file says to for nats-server 2.9."""

    def __init__(self, folder, ca, file="server.conf", **env):
        super().__init__(folder)
        self.ca = ca
        shutil.copytree(DEPLOY, self.folder, dirs_exist_ok=True)
        if b"v2.9." in subprocess.check_output([self.argv[0], "--version"]):
            shipped = (DEPLOY / file).read_text()
            (self.folder / "cluster.conf").write_text(
                shipped.replace("include server.conf", "include server-2.9.conf")
            )
            file = file.replace("server.conf", "server-2.9.conf")
        self.argv[self.argv.index("-c") + 1] = str(self.folder / file)
        certificate = Certificate(self.folder, "server", ca)
        self.env |= {f"{user.upper().replace('-', '_')}_PASSWORD": f"pw-{user}" for user in USERS}
        self.env |= env | {
            "NATS_LISTEN": f"127.0.0.1:{self.port}",
            "NATS_STORE_DIR": str(self.folder),
            "NATS_TLS_CERT": str(certificate.pem),
            "NATS_TLS_KEY": str(certificate.key),
            "NATS_TLS_CA": str(ca.pem),
        }

    def options(self, user, **more):
        url = f"tls://{user}:pw-{user}@127.0.0.1:{self.port}"
        return BusOptions(nats=url, tls_ca=self.ca.pem, **more)

    def environment(self, user):
        return {"WATTSHED_NATS": self.options(user).nats, "WATTSHED_TLS_CA": str(self.ca.pem)}
