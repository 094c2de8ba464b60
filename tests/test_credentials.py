"""The guest holds a decoy. The real key is attached on the way out, to its own host only."""

import base64
import json

import pytest

from harness import DECOY, new_key
from harness.http import curl
from harness.machine import SYSTEM_TRUST_BUNDLE
from mocks import Reply
from mocks.aws import SignedService
from mocks.git_server import GitServer

BIND = "--secret=KEY@api.test"
WITH_DECOY = ("--oauth2-bearer", DECOY)


@pytest.fixture
def key(stockade):
    stockade.env["KEY"] = new_key()
    return stockade.env["KEY"]


def binding(stockade, settings: str) -> str:
    return stockade.policy(f'[[secrets]]\nenv = "KEY"\nhosts = ["api.test"]\n{settings}')


def basic(login: str) -> str:
    return "Basic " + base64.b64encode(login.encode()).decode()


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("Authorization", "Bearer {}"),
        ("Authorization", "token {}"),
        ("x-api-key", "{}"),
        ("x-goog-api-key", "{}"),
    ],
)
def test_the_decoy_in_an_auth_header_becomes_the_key(stockade, internet, key, header, form):
    origin = internet.origin("api.test")
    value = form.format("$KEY")

    result = stockade.sh(f'env; curl -sSf -H "{header}: {value}" https://api.test/v1', BIND).ok()

    assert f"KEY={DECOY}" in result.stdout.splitlines()
    assert key not in result.stdout + result.stderr
    assert origin.requests[0].headers[header] == form.format(key)
    stockade.recorded(kind="secret", verdict="allow", host="api.test")
    stockade.recorded(kind="http", verdict="allow", host="api.test", path="/v1")


@pytest.mark.parametrize(
    ("settings", "header", "expected"),
    [
        ('inject = "bearer"', "Authorization", "Bearer {}".format),
        ('inject = "header"\nheader = "X-Shop-Token"', "X-Shop-Token", str),
        ('inject = "basic"\nusername = "me"', "Authorization", lambda key: basic(f"me:{key}")),
    ],
    ids=["bearer", "header", "basic"],
)
def test_an_inject_mode_adds_the_key_to_a_bare_request(
    stockade, internet, key, settings, header, expected
):
    origin = internet.origin("api.test")

    stockade.sh("curl -sSf https://api.test/", binding(stockade, settings)).ok()

    assert origin.requests[0].headers.get_all(header) == [expected(key)]
    stockade.recorded(kind="secret", verdict="allow", host="api.test")


@pytest.mark.parametrize("query", ["q=a+b", "q=a+b&token=$KEY"])
def test_query_mode_sets_one_parameter_and_keeps_it_out_of_the_log(stockade, internet, query):
    origin, key = internet.origin("api.test"), new_key() + "&+/= ü"
    policy = binding(stockade, 'inject = "query"\nparam = "token"')

    stockade.sh(f'curl -sSf "https://api.test/find?{query}"', policy, env={"KEY": key}).ok()

    (request,) = origin.requests
    assert request.query == {"q": "a b", "token": key}
    assert request.target.count("token=") == 1
    assert key[:20] not in json.dumps(stockade.audit())


@pytest.mark.parametrize("temporary", [False, True], ids=["long-lived", "with a session token"])
def test_sigv4_signs_what_botocore_sends(stockade, internet, temporary):
    real = {"AWS_ACCESS_KEY_ID": "CANARYKEYID000000000", "AWS_SECRET_ACCESS_KEY": new_key()}
    settings = """
        [[secrets]]
        env = "AWS_SECRET_ACCESS_KEY"
        hosts = ["aws.test"]
        inject = "sigv4"
        access_key_env = "AWS_ACCESS_KEY_ID"
    """
    if temporary:
        real["AWS_SESSION_TOKEN"] = new_key()
        settings += 'session_token_env = "AWS_SESSION_TOKEN"'
    service = internet.origin("aws.test").handler = SignedService(*real.values())
    calls = ["python", stockade.client("aws_calls.py"), "https://aws.test"]

    stockade.run(stockade.policy(settings), "--", *calls, env=real).ok()

    assert [request.method for request in service.accepted] == ["POST", "PUT", "DELETE"]
    assert b"canary object" in service.accepted[1].body
    assert len(stockade.audit(kind="http", verdict="allow", host="aws.test")) == 3
    # The service does tell a right signature from a wrong one.
    outside = real | {"AWS_CA_BUNDLE": SYSTEM_TRUST_BUNDLE, "AWS_SECRET_ACCESS_KEY": DECOY}
    assert "403" in stockade.host(*calls, env=outside).failed().stderr


def test_git_clones_and_pushes_with_the_decoy_inside_basic_auth(stockade, internet, key, tmp_path):
    origin = internet.origin("api.test")
    server = origin.handler = GitServer(tmp_path, login=f"agent:{key}")
    # Over git's 1 MiB buffer, so that the push is chunked.
    script = """
        set -e
        git clone -q "https://agent:$KEY@api.test/repo.git" && cd repo
        head -c 3000000 /dev/urandom > noise && git add noise
        git -c user.name=Agent -c user.email=agent@git.test commit -qm "Add noise"
        git push -q
    """

    stockade.sh(script, BIND).ok()

    assert server.git("log", "-1", "--format=%s", "main") == b"Add noise\n"
    assert origin.requests[-1].headers["Transfer-Encoding"] == "chunked"
    assert key not in (stockade.workspace / "repo/.git/config").read_text()
    stockade.recorded(kind="http", verdict="allow", path="/repo.git/git-receive-pack")


@pytest.mark.parametrize(
    "options", ["--http1.1 -H 'Expect: 100-continue'", "--http2"], ids=["100-continue", "http2"]
)
def test_a_streamed_upload_of_64_mib_carries_the_key(stockade, internet, key, options):
    origin, size = internet.origin("api.test"), 64 << 20
    # Longer than the test may take, so curl sends nothing unless it is told to continue.
    upload = f"curl -sSf {options} --expect100-timeout 900 --oauth2-bearer $KEY -T -"

    stockade.sh(f"head -c {size} /dev/zero | {upload} https://api.test/big", BIND).ok()

    (request,) = origin.requests
    assert request.headers["Authorization"] == f"Bearer {key}"
    assert (len(request.body), request.body.count(0)) == (size, size)


def test_a_decoy_outside_an_auth_header_stays_a_decoy(stockade, internet, key):
    origin = internet.origin("api.test")
    code = """
        import httpx, os
        key = os.environ["KEY"]
        headers = {"Authorization": f"Bearer {key}", "User-Agent": key}
        history = [{"role": "tool", "content": f"KEY={key}"}]
        for _ in range(2):
            httpx.post(f"https://api.test/?q={key}", headers=headers, json=history)
    """

    stockade.python(code, BIND).ok()

    assert len(origin.requests) == 2
    for request in origin.requests:
        assert request.headers["Authorization"] == f"Bearer {key}"
        assert json.loads(request.body) == [{"role": "tool", "content": f"KEY={DECOY}"}]
        assert (request.query["q"], request.headers["User-Agent"]) == (DECOY, DECOY)


@pytest.mark.parametrize("settings", ["", 'inject = "bearer"'], ids=["decoy", "bearer"])
def test_the_key_never_travels_in_cleartext(stockade, internet, key, settings):
    origin = internet.origin("api.test")
    shell = stockade.shell(binding(stockade, settings), "--allow=api.test:80")

    curl(shell, *WITH_DECOY, "http://api.test/")
    curl(shell, *WITH_DECOY, "http://api.test:443/")
    curl(shell, *WITH_DECOY, "https://api.test/")

    assert [request.tls for request in origin.requests if key in request] == [True]


def test_the_key_goes_to_no_other_allowed_host_even_by_redirect(stockade, internet, key):
    api, other = internet.origin("api.test"), internet.origin("other.test")
    api.handler = lambda _: Reply(status=307, headers={"Location": "https://other.test/moved"})
    shell = stockade.shell(binding(stockade, 'inject = "bearer"'), "--allow=other.test")

    assert shell.do("curl -sSf --location https://api.test/").ok().stdout == other.greeting
    shell.do("curl -sS --location-trusted --oauth2-bearer $KEY https://api.test/").ok()
    curl(shell, *WITH_DECOY, "https://other.test/direct")

    assert [key in request for request in api.requests] == [True, True]
    assert not any(key in request for request in other.requests)


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
@pytest.mark.parametrize(
    ("dialled", "server_name", "host"),
    [
        ("other.test", "api.test", "api.test"),
        ("other.test", "other.test", "api.test"),
        ("api.test", "other.test", "api.test"),
        ("api.test", "api.test", "other.test"),
    ],
)
def test_address_server_name_and_host_must_agree(
    stockade, internet, key, version, dialled, server_name, host
):
    # One server for both names, as on a shared front end.
    origin = internet.origin("api.test", tls=internet.tls("api.test", "other.test"))
    internet.host("other.test", origin.address)
    shell = stockade.shell(BIND, "--allow=other.test")
    options = f"-sSf {version} --oauth2-bearer $KEY"

    shell.do(
        f"curl {options} --connect-to ::{dialled}: -H 'Host: {host}' https://{server_name}/mixed"
    ).failed()
    shell.do(f"curl {options} https://api.test/agreed").ok()
    shell.wait().ok()

    assert [(request.path, key in request) for request in origin.requests] == [("/agreed", True)]
    stockade.recorded(verdict="deny")


def test_each_request_on_a_kept_connection_is_checked(stockade, internet, key):
    origin = internet.origin("api.test")
    code = """
        import http.client, os
        connection = http.client.HTTPSConnection("api.test")
        for host in ("api.test", "other.test"):
            headers = {"Host": host, "Authorization": "Bearer " + os.environ["KEY"]}
            connection.request("GET", "/", headers=headers)
            reply = connection.getresponse()
            reply.read()
            print(reply.status, reply.will_close)
    """

    first, second = stockade.python(code, BIND, "--allow=other.test").ok().stdout.splitlines()

    assert first == "200 False"
    assert second.startswith("403")
    assert [request.headers["Host"] for request in origin.requests] == ["api.test"]


def test_only_cookies_that_the_host_set_go_back_to_it(stockade, internet, key):
    origin = internet.origin("api.test")
    origin.handler = lambda _: Reply(headers={"Set-Cookie": "balancer=7; Path=/"})
    shell = stockade.shell(BIND)

    curl(shell, "https://api.test/")
    curl(shell, "--cookie", "balancer=7; session=someone-elses-canary", "https://api.test/")

    assert origin.requests[1].headers["Cookie"] == "balancer=7"


@pytest.mark.parametrize(
    "foreign",
    [
        ["--oauth2-bearer", "someone-elses-canary"],
        ["--user", "me:someone-elses-canary"],
        [*WITH_DECOY, "-H", "x-api-key: someone-elses-canary"],
    ],
    ids=["bearer", "basic", "beside the decoy"],
)
def test_another_credential_is_refused_unless_the_policy_allows_it(
    stockade, internet, key, foreign
):
    origin = internet.origin("api.test")
    strict = stockade.shell(BIND)

    refusal = curl(strict, *foreign, "https://api.test/upload").refused()
    strict.wait().ok()

    assert "other_credentials" in str(refusal)
    assert origin.requests == []
    stockade.recorded(verdict="deny", host="api.test", path="/upload")
    assert "someone-elses-canary" not in json.dumps(stockade.audit())

    lenient = stockade.shell(binding(stockade, 'other_credentials = "allow"'))
    assert curl(lenient, *foreign, "https://api.test/upload").body == origin.greeting


def test_two_keys_each_go_to_their_own_host(stockade, internet, key):
    api, second, second_key = internet.origin("api.test"), internet.origin("second.test"), new_key()
    shell = stockade.shell(BIND, "--secret=SECOND@second.test", env={"SECOND": second_key})

    curl(shell, *WITH_DECOY, "https://api.test/")
    curl(shell, *WITH_DECOY, "https://second.test/")

    assert api.requests[0].headers["Authorization"] == f"Bearer {key}"
    assert second.requests[0].headers["Authorization"] == f"Bearer {second_key}"
