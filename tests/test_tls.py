"""The sandbox's own authority, the checks on origins, and hosts whose TLS is left closed."""

import json
from datetime import UTC, datetime

import pytest
import trustme

DESCRIBE_CHAINS = """
    import json, socket, ssl
    from cryptography import x509

    def describe(der):
        certificate = x509.load_der_x509_certificate(der)
        return {
            "serial": certificate.serial_number,
            "subject": certificate.subject.rfc4514_string(),
            "extensions": [type(item.value).__name__ for item in certificate.extensions],
        }

    context = ssl.create_default_context()
    assert context.verify_flags & ssl.VERIFY_X509_STRICT
    for host in %r:
        with context.wrap_socket(socket.create_connection((host, 443)), server_hostname=host) as s:
            print(json.dumps([describe(der) for der in s.get_verified_chain()]))
"""
PASSTHROUGH = """
    [network]
    allow = ["site.test", "pinned.test"]
    passthrough = ["pinned.test"]
"""


def verified_chains(stockade, hosts, *flags):
    output = stockade.python(DESCRIBE_CHAINS % (hosts,), *flags).ok().stdout
    return [json.loads(line) for line in output.splitlines()]


def test_strict_python_accepts_the_chain_and_each_sandbox_has_its_own_authority(stockade, internet):
    internet.origin("site.test")

    ((leaf, authority),) = verified_chains(stockade, ["site.test"], "--allow=site.test")
    ((_, next_authority),) = verified_chains(stockade, ["site.test"], "--allow=site.test")

    assert "AuthorityKeyIdentifier" in leaf["extensions"]
    assert {"SubjectKeyIdentifier", "KeyUsage"} <= set(authority["extensions"])
    assert "Mock public authority" not in authority["subject"]
    assert authority["serial"] != next_authority["serial"]


def test_a_passthrough_host_shows_its_own_certificate_beside_an_intercepted_one(stockade, internet):
    internet.origin("site.test")
    internet.origin("pinned.test")

    opened, closed = verified_chains(
        stockade, ["site.test", "pinned.test"], stockade.policy(PASSTHROUGH)
    )

    assert "Mock public authority" not in opened[-1]["subject"]
    assert "Mock public authority" in closed[-1]["subject"]


def test_passthrough_is_recorded_as_a_connection_whose_requests_were_not_seen(stockade, internet):
    pinned = internet.origin("pinned.test")

    result = stockade.sh("curl -sS https://pinned.test/unseen", stockade.policy(PASSTHROUGH))

    assert result.ok().stdout == pinned.greeting
    stockade.recorded(kind="connect", verdict="allow", host="pinned.test")
    assert stockade.audit(kind="http") == []


def test_passthrough_refuses_another_server_name(stockade, internet):
    pinned = internet.origin("pinned.test", tls=internet.tls("pinned.test", "neighbour.test"))
    fronted = "curl -sS --connect-to ::pinned.test: https://neighbour.test/"
    assert stockade.host(*fronted.split()).ok().stdout == pinned.greeting

    stockade.sh(fronted, stockade.policy(PASSTHROUGH)).failed()

    assert pinned.connections == 1
    stockade.recorded(kind="connect", verdict="deny")


def test_an_origin_under_a_private_authority_needs_that_authority_in_the_policy(stockade, internet):
    company = trustme.CA()
    origin = internet.origin("intranet.test", tls=internet.tls("intranet.test", authority=company))
    fetch = "curl -sS --fail-with-body https://intranet.test/"

    refused = stockade.sh(fetch, "--allow=intranet.test").failed()
    assert origin.requests == []
    assert "certificate" in refused.stdout
    assert "trust" in refused.stdout

    stockade.write(stockade.folder / "company.pem", company.cert_pem.bytes())
    policy = stockade.policy('network = { allow = ["intranet.test"], trust = ["company.pem"] }')
    assert stockade.sh(fetch, policy).ok().stdout == origin.greeting


@pytest.mark.parametrize("fault", ["expired", "another name", "unknown authority"])
def test_an_origin_with_a_bad_certificate_gets_no_request(stockade, internet, fault):
    bad_tls = {
        "expired": lambda: internet.tls("bad.test", not_after=datetime(2020, 1, 1, tzinfo=UTC)),
        "another name": lambda: internet.tls("good.test"),
        "unknown authority": lambda: internet.tls("bad.test", authority=trustme.CA()),
    }[fault]()
    good, bad = internet.origin("good.test"), internet.origin("bad.test", tls=bad_tls)
    shell = stockade.shell("--allow=good.test", "--allow=bad.test")

    assert shell.do("curl -sSf https://good.test/").ok().stdout == good.greeting
    # The guest's own choice not to verify has no say in it.
    refused = shell.do("curl -sS --insecure --fail-with-body https://bad.test/").failed()
    shell.wait().ok()

    assert "certificate" in refused.stdout
    assert bad.requests == []
    assert "certificate" in json.dumps(stockade.audit(host="bad.test"))
