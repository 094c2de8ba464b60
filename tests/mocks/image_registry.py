"""Debian's docker-registry, with the login service that it can rely on."""

import base64
import ctypes
import json
import secrets
import time
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from harness import Stockade, wait_until
from harness.base_image import TOOLS
from mocks.daemons import is_listening
from mocks.images import Image, digest, index
from mocks.origin import Reply, Request

PROGRAM = TOOLS / "registry/usr/bin/docker-registry"
SERVICE = "mock-registry"


def basic(login: str) -> str:
    return base64.b64encode(login.encode()).decode()


class Registry:
    """Images are put straight into its storage, so that tests need no client to push."""

    def __init__(self, account: Stockade, address="127.0.0.1", port=5000, certificate=None, **auth):
        self.host = f"{address}:{port}"
        self._account = account
        self._folder = account.mkdir(account.folder / f"registry-{self.host}")
        self._storage = self._folder / "docker/registry/v2"
        settings = {
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(self._folder)}},
            "http": {"addr": self.host, "secret": "unused"},
            "auth": auth or None,
        }
        if certificate:
            pem = account.write(
                self._folder / "tls", certificate.private_key_and_cert_chain_pem.bytes()
            )
            settings["http"]["tls"] = {"certificate": str(pem), "key": str(pem)}
        # A copy, since the account may be unable to reach the original.
        program = account.write(self._folder / "program", PROGRAM.read_bytes(), mode=0o755)
        account.host_start(
            program, "serve", account.write(self._folder / "config", json.dumps(settings))
        )
        wait_until(lambda: is_listening(address, port), "the registry")

    def put(self, name: str, *images: Image) -> str:
        """Several images go under one index. Returns the digest that the tag has."""
        repository, tag = name.split(":")
        links = self._storage / "repositories" / repository
        manifests = [image.manifest for image in images] + [index(*images)] * (len(images) > 1)
        for blob in [blob for image in images for blob in image.blobs]:
            self._link(links / "_layers" / digest(blob).replace(":", "/"), blob)
        for manifest in manifests:
            self._link(
                links / "_manifests/revisions" / digest(manifest).replace(":", "/"), manifest
            )
        self._link(links / "_manifests/tags" / tag / "current", manifests[-1])
        return digest(manifests[-1])

    def file_of(self, blob: bytes) -> Path:
        hex_digits = digest(blob).removeprefix("sha256:")
        return self._storage / "blobs/sha256" / hex_digits[:2] / hex_digits / "data"

    def _link(self, folder: Path, blob: bytes) -> None:
        self._account.write(self.file_of(blob), blob)
        self._account.write(folder / "link", digest(blob))


def password_file(account: Stockade, login: str) -> dict:
    """The registry's settings for Basic auth."""
    user, password = login.split(":")
    crypt = ctypes.CDLL("libcrypt.so.1").crypt
    crypt.restype = ctypes.c_char_p
    hashed = crypt(password.encode(), f"$2a$04${secrets.token_hex(11)}".encode()).decode()
    path = account.write(account.folder / "htpasswd", f"{user}:{hashed}\n")
    return {"realm": SERVICE, "path": str(path)}


class TokenService:
    """Anyone may pull from `public/`, and only `login` from elsewhere."""

    def __init__(self, account: Stockade, internet, login: str):
        self.origin = internet.origin("login.test")
        self.origin.handler = self._grant
        self._login = login
        self._signer = internet.authority.issue_cert("login.test")
        roots = account.write(account.folder / "token-roots", internet.authority.cert_pem.bytes())
        self.settings = {
            "realm": "https://login.test/token",
            "service": SERVICE,
            "issuer": "login.test",
            "rootcertbundle": str(roots),
        }

    def _grant(self, request: Request) -> Reply:
        is_known = request.headers["Authorization"] == f"Basic {basic(self._login)}"
        if request.headers["Authorization"] and not is_known:
            return Reply.json({"errors": [{"message": "wrong password"}]}, 401)
        kind, name, action = request.query["scope"].split(":")
        actions = [action] if is_known or name.startswith("public/") else []
        claims = {
            "iss": "login.test",
            "aud": request.query["service"],
            "exp": int(time.time()) + 600,
            "access": [{"type": kind, "name": name, "actions": actions}],
        }
        return Reply.json({"token": self._sign(claims)})

    def _sign(self, claims: dict) -> str:
        def encode(data: bytes) -> str:
            return base64.urlsafe_b64encode(data).decode().rstrip("=")

        leaf = x509.load_pem_x509_certificate(self._signer.cert_chain_pems[0].bytes())
        chain = [base64.b64encode(leaf.public_bytes(serialization.Encoding.DER)).decode()]
        head = {"typ": "JWT", "alg": "ES256", "x5c": chain}
        signed = ".".join(encode(json.dumps(part).encode()) for part in (head, claims))
        key = serialization.load_pem_private_key(self._signer.private_key_pem.bytes(), None)
        numbers = utils.decode_dss_signature(key.sign(signed.encode(), ec.ECDSA(hashes.SHA256())))
        return f"{signed}.{encode(b''.join(number.to_bytes(32) for number in numbers))}"
