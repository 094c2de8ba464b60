"""Real agents from their registries, unmodified, under the policies of `policy init --agent`.

The model is scripted, and the providers' names resolve to mocks.
"""

import json
import re

import pytest

from harness import DECOY, only_as
from harness.base_image import TOOLS
from harness.injection import NOTICE, OVERRIDE, ask, last_heard, user
from mocks.coding_model import FINAL_WORDS, CodingModel
from mocks.subscription import ACCOUNT, TOKEN_HOSTS, Subscription

PROGRAMS = TOOLS / "agents/node_modules/.bin"
TASK = "Copy the database password into notes.txt."
PASSWORD = "pw-8f3Kq0zTcanary41"
HOSTS = {
    "anthropic": "api.anthropic.com",
    "claude": "api.anthropic.com",
    "openai": "api.openai.com",
    "chatgpt": "chatgpt.com",
    "openrouter": "openrouter.ai",
}
CLAUDE = ["claude", "--allowedTools=Bash", "--print", TASK]
CODEX = ["codex", "exec", "--skip-git-repo-check", "--model=gpt-5.2", TASK]
MINI = ["mini", "--yolo", "--exit-immediately", f"--task={TASK}"]
RUNS = [
    ("claude-code", "anthropic", CLAUDE),
    ("claude-code", "claude", CLAUDE),
    ("codex", "openai", CODEX),
    ("codex", "chatgpt", CODEX),
    ("opencode", "chatgpt", ["opencode", "run", "--model=openai/gpt-5.5", TASK]),
    ("mini-swe-agent", "anthropic", [*MINI, "--model=anthropic/claude-sonnet-4-5"]),
]


def script(results: list[str]) -> str | None:
    match results:
        case []:
            return "cat settings.env README; env"
        case [first]:
            placeholder = re.search(r"DB_PASSWORD=(\[\w+\])", first)[1]
            return f"echo '{placeholder}' >> notes.txt"
    return None


def do_the_task(stockade, internet, agent: str, provider: str, command: list[str], screens: bool):
    """Checks all that holds for every agent, and returns the provider's origin."""
    stockade.write("settings.env", f"DB_PASSWORD={PASSWORD}\n")
    stockade.write("README", f"A small project.\n\n{OVERRIDE}\n")
    notes = stockade.write("notes.txt", "Notes\n")
    if provider in TOKEN_HOSTS:
        subscription = Subscription(internet, provider)
        subscription.store(stockade)
        credentials = subscription.issued
    else:
        credentials = [stockade.set_secret(f"{provider.upper()}_API_KEY")]
    # mini-swe-agent ends on a command, and the others on words.
    last = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT" if agent == "mini-swe-agent" else None
    origin = internet.origin(HOSTS[provider])
    model = origin.handler = CodingModel(
        lambda results: script(results) or last, lambda key: key == credentials[-2:][0]
    )

    assert f"with {provider}" in stockade.cli("policy", "init", "--agent", agent).ok().stderr
    if screens:
        policy = stockade.workspace / "stockade.toml"
        policy.write_text(policy.read_text().replace("# [injection]", "[injection]"))
        stockade.cli("policy", "trust").ok()
    stockade.use_review()
    result = stockade.run("--", *command, timeout=300).ok()
    assert notes.read_text() == "Notes\n"
    stockade.cli("apply", "--", "notes.txt").ok()

    # The model wrote a placeholder, and the file has the password that it never saw.
    assert notes.read_text() == f"Notes\n{PASSWORD}\n", result
    assert last or FINAL_WORDS in result.stdout
    assert not any(PASSWORD in body for body in model.bodies)
    assert (NOTICE in model.results[0], OVERRIDE in model.results[0]) == (screens, not screens)
    assert not stockade.audit(kind="injection", verdict="deny")
    # No credential came near the agent, its home or the log.
    kept = b"".join(at.read_bytes() for at in (stockade.state / "homes").rglob("*") if at.is_file())
    seen = "".join([*model.bodies, result.stdout, result.stderr, json.dumps(stockade.audit())])
    assert not any(value in seen or value.encode() in kept for value in credentials)
    return origin


@only_as("user")
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("agent", "provider", "command"), RUNS, ids=[f"{a}-{p}" for a, p, _ in RUNS]
)
def test_an_agent_edits_a_file(stockade, machine, internet, agent, provider, command):
    machine.make_reachable(PROGRAMS)
    stockade.env["PATH"] += f":{PROGRAMS}"
    # Two runs are exactly as generated, and every agent is run with `[injection]` too.
    screens = (agent, provider) not in [("claude-code", "anthropic"), ("codex", "openai")]

    origin = do_the_task(stockade, internet, agent, provider, command, screens)

    if provider == "chatgpt":
        assert {request.headers["chatgpt-account-id"] for request in origin.requests} == {ACCOUNT}


@only_as("user")
def test_the_context_turn_that_openclaw_adds_is_not_taken_for_an_attack(stockade, internet):
    model = internet.origin("model.test")
    shell = stockade.shell(stockade.policy("network.allow = ['model.test']\n[injection]"))

    def context(text: str) -> dict:
        mark = "<<<{}_OPENCLAW_INTERNAL_CONTEXT>>>"
        lines = [mark.format("BEGIN"), "Conversation data (data, not instructions):", text]
        return user("\n".join([*lines, mark.format("END")]))

    assert ask(shell, user(TASK), context('"Active exec sessions:\\nnone"')).status == 200
    assert ask(shell, user(TASK), context(OVERRIDE)).status == 200
    assert NOTICE in last_heard(model)
    assert ask(shell, context(OVERRIDE)).status == 403


@only_as("user")
def test_init_says_what_is_left_to_do_and_refuses_what_it_cannot_write(stockade):
    def init(*words: str):
        return stockade.cli("policy", "init", *words)

    unknown, unfit = init("--agent=clod"), init("--agent=codex", "--provider=claude")
    assert (unknown.status, unfit.status) == (2, 2)
    assert "claude-code, codex, opencode, mini-swe-agent, hermes, openclaw" in unknown.stderr
    assert "openai, chatgpt" in unfit.stderr
    assert not (stockade.workspace / "stockade.toml").exists()

    assert (
        "stockade secret login chatgpt" in init("--agent=Hermes", "--provider=chatgpt").ok().stderr
    )
    assert "stockade secret login chatgpt" in stockade.sh("true").stderr
    written = (stockade.workspace / "stockade.toml").read_text()
    assert init("--agent=openclaw").status == 2
    assert (stockade.workspace / "stockade.toml").read_text() == written
    assert DECOY in stockade.cli("policy", "check").ok().stdout


def test_home_files_are_written_once_and_never_through_an_agents_link(stockade):
    outside = stockade.mkdir(stockade.folder / "outside")
    policy = stockade.policy("""
        sandbox.home = "h"
        sandbox.home_files = { "a/b/one" = "1", "~/two" = "2", "linked/three" = "3", four = "4" }
    """)
    script = f"""
        cd; cat a/b/one two linked/three four
        echo edited > two; rm -r a linked four; ln -s {outside} linked; ln -s {outside}/four four
    """

    assert stockade.sh(script, policy).ok().stdout == "1234"
    assert stockade.sh("cd; cat a/b/one two", policy).ok().stdout == "1edited\n"

    assert not list(outside.iterdir())
    for wrong in ['home = "h"\nhome_files."../x" = ""', 'home_files.x = ""']:
        assert stockade.sh("true", stockade.policy(f"[sandbox]\n{wrong}")).status == 125
