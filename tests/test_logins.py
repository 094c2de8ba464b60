"""Subscription logins: the vault holds the tokens, and the gateway refreshes them."""

import json

from harness import DECOY, only_as, wait_until
from mocks.origin import Reply
from mocks.subscription import Subscription

pytestmark = only_as("user")

NAME = "CLAUDE_CODE_OAUTH_TOKEN"
SECRET = f"--secret={NAME}@api.test"
ASK = f'curl -sS --oauth2-bearer "${NAME}" https://api.test/'


def last_token(api) -> str:
    return api.requests[-1].headers["Authorization"].removeprefix("Bearer ")


def test_a_login_is_refreshed_only_when_due_and_no_token_reaches_the_guest(stockade, internet):
    subscription, api = Subscription(internet, "claude"), internet.origin("api.test")
    api.handler = lambda _: Reply(" ".join(subscription.issued))

    subscription.store(stockade, seconds_left=3600)
    outputs = [stockade.sh(f"{ASK}; env", SECRET).ok().stdout]
    assert (last_token(api), subscription.refreshes) == (subscription.access, 0)

    subscription.store(stockade, seconds_left=-1)
    refresh_itself = "curl -sS -d x https://platform.claude.com/v1/oauth/token"
    outputs += [stockade.sh(f"{ASK}; {refresh_itself}", SECRET).failed().stdout]
    assert (last_token(api), len(subscription.origin.requests)) == (subscription.access, 1)

    # The next run finds the new tokens in the vault.
    api.handler = lambda _: Reply("")
    stockade.sh(ASK, SECRET).ok()
    assert (last_token(api), subscription.refreshes) == (subscription.access, 1)
    assert f"{NAME}={DECOY}" in outputs[0]
    seen = "".join(outputs) + json.dumps(stockade.audit())
    assert not any(token in seen for token in subscription.issued)
    stockade.recorded(kind="secret", rule="login-refresh", host="platform.claude.com")


def test_sandboxes_share_one_refresh_even_if_the_one_that_began_it_ends(stockade, internet):
    subscription, api = Subscription(internet, "claude"), internet.origin("api.test")
    subscription.store(stockade)
    subscription.may_answer.clear()
    first = stockade.start(SECRET, "--name=first", "--", "sh", "-c", f"{ASK} & read _")
    wait_until(lambda: subscription.refreshes, "the refresh to begin")
    second = stockade.start(SECRET, "--", "sh", "-c", f"echo up; {ASK} & {ASK}; wait")
    second.expect("up")

    first.send("\n")
    wait_until(lambda: stockade.cli("exec", "first", "--", "true").status, "the first to close")
    subscription.may_answer.set()

    first.wait().ok()
    assert second.wait().ok().stdout.count(api.greeting) == 2
    assert (last_token(api), len(subscription.origin.requests)) == (subscription.access, 1)


def test_a_revoked_login_is_refused_with_the_remedy_until_it_is_replaced(stockade, internet):
    subscription, api = Subscription(internet, "claude"), internet.origin("api.test")
    subscription.store(stockade)
    subscription.issue()
    shell = stockade.shell(SECRET)

    refusals = [json.loads(shell.do(ASK).stdout) for _ in range(2)]

    assert [refusal["rule"] for refusal in refusals] == ["login-expired"] * 2
    assert "stockade secret login claude" in refusals[0]["remedy"]
    assert (api.requests, len(subscription.origin.requests)) == ([], 1)
    subscription.store(stockade, seconds_left=3600)
    assert shell.do(ASK).stdout == api.greeting


def test_logging_in_runs_the_providers_program_and_leaves_no_file(stockade, internet):
    subscription, api = Subscription(internet, "claude"), internet.origin("api.test")

    def log_in(script: str, *flags: str):
        return stockade.cli("secret", "login", "claude", *flags, "--", "sh", "-c", script)

    save = f"echo '{subscription.file(3600)}' > $CLAUDE_CONFIG_DIR/.credentials.json"
    log_in(save).ok()
    stockade.set_secret("A_KEY")
    failures = [
        (log_in("true"), "left no login"),
        (log_in(save.replace("refreshToken", "other")), "no claude login"),
        (log_in(save, "--name=A_KEY"), "is no login"),
        (stockade.cli("secret", "login", "chatgpt", "--", "no-such-program"), "--from"),
    ]

    for result, message in failures:
        assert message in result.failed().stderr
        assert subscription.access not in result.stderr
    stored = b"".join(at.read_bytes() for at in stockade.state.rglob("*") if at.is_file())
    assert subscription.refresh.encode() not in stored
    stockade.sh(ASK, SECRET).ok()
    assert last_token(api) == subscription.access
