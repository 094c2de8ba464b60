"""A service that checks Signature Version 4, using botocore's own signer as the reference."""

import hashlib
import re

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from mocks.origin import Reply, Request

AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<id>[^/]+)/\d{8}/(?P<region>[^/]+)/(?P<service>[^/]+)"
    r"/aws4_request, ?SignedHeaders=(?P<headers>[^,]+), ?Signature=(?P<signature>\w+)"
)


class SignedService:
    """An origin's handler. `accepted` lists the requests whose signature held."""

    def __init__(self, key_id: str, secret: str, token: str | None = None):
        self._credentials = Credentials(key_id, secret, token)
        self.accepted: list[Request] = []

    def __call__(self, request: Request) -> Reply:
        if not self._verify(request):
            return Reply("<Error><Code>SignatureDoesNotMatch</Code></Error>", 403)
        self.accepted.append(request)
        return Reply.json({}) if "X-Amz-Target" in request.headers else Reply()

    def _verify(self, request: Request) -> bool:
        claim = AUTHORIZATION.fullmatch(request.headers.get("Authorization", ""))
        if not claim or claim["id"] != self._credentials.access_key:
            return False
        if request.headers["X-Amz-Security-Token"] != self._credentials.token:
            return False
        digest = request.headers.get("X-Amz-Content-SHA256", "")
        if len(digest) == 64 and digest != hashlib.sha256(request.body).hexdigest():
            return False

        signed = {name: request.headers[name] for name in claim["headers"].split(";")}
        url = f"https://{request.headers['Host']}{request.target}"
        rebuilt = AWSRequest(request.method, url, signed, request.body)
        rebuilt.context["timestamp"] = request.headers["X-Amz-Date"]
        kind = S3SigV4Auth if claim["service"] == "s3" else SigV4Auth
        signer = kind(self._credentials, claim["service"], claim["region"])
        text = signer.string_to_sign(rebuilt, signer.canonical_request(rebuilt))
        return signer.signature(text, rebuilt) == claim["signature"]
