"""Policy files, flags and groups, from the command line down to what a sandbox can reach."""

import json

import pytest

FETCH = "curl -sSf https://site.test/"
POLICY = 'version = 1\n\n[network]\nallow = ["site.test"]\n'


def assert_launch_refused(stockade, *flags):
    result = stockade.run(*flags, "--", "touch", "ran")
    assert result.status == 125, result
    assert not (stockade.workspace / "ran").exists()
    return result.stderr


@pytest.mark.parametrize("entry", ["", " ", "a b.test", "a\tb.test", "a.*.test", "a.test:0", "@x"])
def test_a_blank_or_invalid_entry_is_an_error_from_a_flag_or_a_file(stockade, entry):
    assert "--allow" in assert_launch_refused(stockade, f"--allow={entry}")

    policy = stockade.policy(f'[network]\nallow = [\n  "site.test",\n  {json.dumps(entry)},\n]')
    assert "policy.toml:4" in assert_launch_refused(stockade, policy)


def test_an_unknown_key_is_an_error_that_suggests_the_nearest(stockade):
    error = assert_launch_refused(stockade, stockade.policy('[network]\nalow = ["site.test"]'))

    assert "policy.toml:2" in error
    assert "allow" in error


def test_a_file_with_a_bom_and_crlf_means_the_same(stockade, internet):
    origin = internet.origin("site.test")
    path = stockade.write("windows.toml", POLICY.replace("\n", "\r\n").encode("utf-8-sig"))

    assert stockade.sh(FETCH, "--policy", path).ok().stdout == origin.greeting


def test_a_policy_found_in_the_folder_needs_approval_and_again_after_a_change(stockade, internet):
    origin = internet.origin("site.test")
    stockade.write("stockade.toml", POLICY)
    assert "stockade policy trust" in assert_launch_refused(stockade)

    stockade.cli("policy", "trust").ok()
    assert stockade.sh(FETCH).ok().stdout == origin.greeting

    # The agent widens the file. That changes neither this run nor, unapproved, the next.
    other = internet.origin("other.test")
    widen = "sed -i s/site.test/other.test/ stockade.toml && ! curl -sS https://other.test/"
    stockade.sh(widen).ok()
    assert "stockade policy trust" in assert_launch_refused(stockade)
    assert other.connections == 0

    stockade.cli("policy", "trust").ok()
    assert stockade.sh("curl -sSf https://other.test/").ok().stdout == other.greeting


def test_approval_covers_the_files_that_the_policy_names(stockade, internet):
    certificate = internet.authority.cert_pem.bytes()
    stockade.write("roots.pem", certificate)
    stockade.write("stockade.toml", POLICY + 'trust = ["roots.pem"]\n')
    stockade.cli("policy", "trust").ok()
    stockade.run("--", "true").ok()

    stockade.write("roots.pem", certificate * 2)

    assert "stockade policy trust" in assert_launch_refused(stockade)


def test_the_starter_policy_passes_its_own_check_and_runs(stockade):
    stockade.cli("policy", "init").ok()

    stockade.cli("policy", "check").ok()
    stockade.cli("policy", "trust").ok()
    assert stockade.run("--", "echo", "ran").ok().stdout == "ran\n"
    assert "network" in json.loads(stockade.cli("policy", "schema").ok().stdout)["properties"]


@pytest.mark.parametrize(
    ("group", "member"),
    [("@github", "github.com"), ("@openai", "api.openai.com"), ("@anthropic", "api.anthropic.com")],
)
def test_a_built_in_group_covers_its_provider_and_no_more(stockade, group, member):
    # `explain` only reads the policy, so no real name is looked up.
    policy = stockade.policy(f'network.allow = ["{group}"]')

    assert group in stockade.cli("policy", "explain", policy, member).ok().stdout
    assert stockade.cli("policy", "explain", policy, f"{member}.test").status == 1


def test_a_group_from_the_users_config_opens_its_members(stockade, internet):
    origin, other = internet.origin("site.test"), internet.origin("other.test")
    stockade.write(stockade.state / "config.toml", 'groups.work = ["site.test", "db.test:5432"]')

    result = stockade.sh(f"{FETCH} && ! curl -s https://other.test/", "--allow=@work")

    assert result.ok().stdout == origin.greeting
    assert other.connections == 0
    assert "@work" in stockade.recorded(kind="http", verdict="allow", host="site.test")["rule"]


def test_the_review_of_a_policy_lists_the_folders_that_it_makes_writable(stockade):
    stockade.write("stockade.toml", '[sandbox]\nfolders = ["/data"]\n')

    assert "/data, writable inside" in stockade.cli("policy", "check").ok().stdout
