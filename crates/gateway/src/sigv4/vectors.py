"""Prints vectors.json: requests as botocore signs them, offline. Needs `pip install botocore`."""

import datetime
import hashlib
import json
from unittest import mock

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

S3 = "bucket.s3.eu-west-1.amazonaws.com"
API = "abc.execute-api.eu-west-1.amazonaws.com"
CASES = [
    ("sts", "POST", "sts.eu-west-1.amazonaws.com", "/", [("content-type", "text/plain;  a=b")]),
    ("s3", "GET", S3, "/a//b/../c%20d%2B%C3%A9~/", [("range", "bytes=0-9")]),
    ("s3", "GET", S3, "/?prefix=a%2Fb%20c&acl&list-type=2&list=1&b=2&b=1", []),
    ("s3", "PUT", S3, "/k", [("x-amz-meta-a", "2"), ("x-amz-meta-a", "1"), ("user-agent", "sdk")]),
    ("s3", "PUT", "minio.test:9000", "/bucket/k", [("content-encoding", "aws-chunked")]),
    ("execute-api", "GET", API, "/a//b/./c/../d%20e/", []),
    ("bedrock", "POST", "bedrock-runtime.eu-west-1.amazonaws.com", "/model/m-v1%3A0/invoke", []),
]


def signed(case, credentials, now):
    service, method, host, target, headers = case
    body = b"" if method == "GET" else b"canary"
    request = AWSRequest(method, f"https://{host}{target}", data=body)
    for name, value in headers:
        request.headers[name] = value
    if ("content-encoding", "aws-chunked") in headers:
        request.context["checksum"] = {"request_algorithm": {"in": "trailer"}}
    request.headers["x-amz-content-sha256"] = hashlib.sha256(body).hexdigest()
    signer = S3SigV4Auth if service == "s3" else SigV4Auth
    with mock.patch("botocore.auth.get_current_datetime", return_value=now):
        signer(credentials, service, "eu-west-1").add_auth(request)
    return request.headers


def vector(case, token):
    decoy = Credentials("stockade:vault-managed", "stockade:vault-managed", "decoy-token")
    real = Credentials("AKIDCANARY", "canary/secret+key", token)
    return {
        "method": case[1],
        "host": case[2],
        "target": case[3],
        "guest_headers": signed(case, decoy, datetime.datetime(2020, 1, 1)).items(),
        "token": token,
        "expected": signed(case, real, datetime.datetime(2023, 11, 14, 22, 13, 20))[
            "Authorization"
        ],
    }


vectors = (vector(case, "canary/token=" if index % 2 else None) for index, case in enumerate(CASES))
print("[\n" + ",\n".join(map(json.dumps, vectors)) + "\n]")
