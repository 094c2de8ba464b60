"""demo, doctor, and behaviour 29."""

import json
import re
import shlex
from pathlib import Path

import pytest

PACKAGED_PROFILE = Path(__file__).parent.parent / "packaging/apparmor-profile"


def test_the_demo_shows_real_evidence_and_leaves_nothing(stockade):
    output = stockade.cli("demo").ok().stdout

    agent, api, log, summary, checks = re.split(r"\n(?=\S)", output.split("What the agent")[1])[:5]
    key = re.search(r"demo-key-\w+", api)[0]
    assert key not in agent + log + summary
    assert re.search(r"call the API with it +200", agent)
    assert re.search(r"allow +http .*/v1/hello +\(key brokered\)", log)
    assert re.search(r"deny +dns .*collector\.demo\.test", log)
    assert "app:[CREDENTIAL_REDACTED_1]@db.demo.test/orders" in api
    assert re.search(r"200 OK: psql postgres://app:\w+@db.demo.test/orders", agent)
    assert re.search(r"redact +redaction .*\(api_key from \.env\)", log)
    assert "--allow collector.demo.test" in summary
    assert checks.count("yes ") == 7
    assert not stockade.state.exists()
    assert key not in stockade.cli("demo").ok().stdout


def test_doctor_tries_each_feature(stockade):
    checks = {
        check["name"]: check for check in json.loads(stockade.cli("doctor", "--json").ok().stdout)
    }

    for name in ["namespaces", "seccomp", "landlock", "sandbox", "nftables", "identity", "state"]:
        assert checks[name]["status"] == "ok", checks[name]
    assert all("fix" in check for check in checks.values() if check["status"] != "ok")


def restricted(stockade, setting, value, *command):
    """Runs the binary where user namespaces fail with EPERM, and a sysctl seems to be the cause.

    This simulates the host: the kernel refuses them in a chroot, and the setting is a plain file.
    """
    account = stockade.account
    root = stockade.mkdir(stockade.folder / "root")
    script = f"""
        set -e
        mount --rbind / {root}
        mount -t tmpfs none {root}/proc/sys/kernel
        echo {value} > {root}/proc/sys/kernel/{setting}
        exec chroot --userspec={account.uid}:{account.gid} {root} \
            env -C {stockade.workspace} {shlex.join(map(str, command))}
    """
    stockade.account = type(account)("root", 0, 0)
    try:
        return stockade.host("unshare", "--mount", "sh", "-c", script)
    finally:
        stockade.account = account


@pytest.mark.parametrize("stockade", ["user"], indirect=True)
def test_apparmor_is_named_with_a_profile_and_nothing_runs(stockade):
    setting = "apparmor_restrict_unprivileged_userns"
    command = stockade.run_command("--", "touch", "ran")

    refused = restricted(stockade, setting, 1, *command)
    doctor = restricted(stockade, setting, 1, stockade.binary, "doctor")

    assert (refused.status, doctor.status) == (125, 1)
    profile = PACKAGED_PROFILE.read_text().replace("/usr/bin/stockade", str(stockade.binary))
    for text in (refused.stderr, doctor.stdout):
        assert profile in text
        assert "apparmor_parser" in text
    assert "AppArmor restricts" not in restricted(stockade, setting, 0, *command).stderr
    assert not (stockade.workspace / "ran").exists()
    stockade.host(*command).ok()
    assert (stockade.workspace / "ran").exists()


@pytest.mark.parametrize("stockade", ["user"], indirect=True)
def test_a_sysctl_that_forbids_user_namespaces_is_named(stockade):
    refused = restricted(stockade, "unprivileged_userns_clone", 0, *stockade.run_command("true"))

    assert refused.status == 125
    assert "sysctl kernel.unprivileged_userns_clone=1" in refused.stderr
