"""`stockade scan data` and `stockade setup models`. The rules themselves have Rust tests."""

import json
import secrets
import shutil
from pathlib import Path

import pytest

from harness.base_image import TOOLS
from mocks.hub import Hub

# No sandbox is involved, so one account is enough.
pytestmark = pytest.mark.parametrize("stockade", ["user"], indirect=True)

NAMES_MODEL = "dslim/bert-base-NER"
TINY = Path(__file__).parent.parent / "crates/guard/tests/models/tagger"
KEY = "sk-ant-api03-" + secrets.token_hex(24)
PASSWORD = "canary-" + secrets.token_hex(6)
ENV = f"# Café\nDATABASE_URL=postgres://app:{PASSWORD}@db/prod\nexport KEY='{KEY}'\nPORT=8080\n"


def scan(stockade, *words, **options):
    return stockade.cli("scan", "data", *words, **options)


def found(stockade, texts, *flags):
    """What `--jsonl` finds in each text, as (type, value)."""
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    answers = scan(stockade, "--jsonl", *flags, "-", input=lines).stdout.splitlines()
    return [
        [(span["type"], text[span["start"] : span["end"]]) for span in json.loads(answer)["spans"]]
        for text, answer in zip(texts, answers, strict=True)
    ]


def test_a_folder_is_walked_and_no_value_is_printed(stockade):
    stockade.write("app/.env", ENV)
    stockade.write("people\x1b.csv", "id,name\n1,Ada Lovelace\n")
    stockade.write("clean/main.py", "password = getpass()\n")
    (stockade.workspace / "loop").symlink_to(".")

    result = scan(stockade, ".")

    assert result.status == 1
    first, second, third = result.stdout.splitlines()
    assert first == "./app/.env:2:29: credential (url-password) ****"
    assert second == "./app/.env:3:13: api_key (anthropic-key) sk-a****"
    assert third.endswith(".csv:2:3: person_name (name-field) Ada****")
    assert "\x1b" not in third
    assert "3 finds in 3 files" in result.stderr
    assert "stockade setup models" in result.stderr
    assert "setup models" not in scan(stockade, "--types=secrets", "clean").ok().stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_each_encoding_gives_the_same_finds(stockade, encoding):
    text = ENV.replace("\n", "\r\n")
    stockade.write("env", text.encode(encoding))
    stockade.write(
        "rows", (json.dumps({"text": text}, ensure_ascii=False) + "\r\n").encode(encoding)
    )

    finds = [json.loads(line) for line in scan(stockade, "--json", "env").stdout.splitlines()]
    spans = json.loads(scan(stockade, "--jsonl", "rows").stdout)["spans"]

    assert [find["line"] for find in finds] == [2, 3]
    for places in (finds, spans):
        assert [text[place["start"] : place["end"]] for place in places] == [PASSWORD, KEY]


def test_types_patterns_and_exceptions_choose_the_finds(stockade):
    texts = [f"😀 é a@b.io, c@ours.test, EMP-123456 {KEY}", ""]
    emails = [("email", "a@b.io"), ("email", "c@ours.test")]

    assert found(stockade, texts) == [[*emails, ("api_key", KEY)], []]
    assert found(stockade, texts, "--types=email,phone") == [emails, []]
    own = ["--types=pii,badge", r"--pattern=badge=EMP-\d+", r"--except=.*@ours\.test"]
    assert found(stockade, texts, *own)[0] == [emails[0], ("badge", "EMP-123456")]


@pytest.mark.parametrize(
    ("words", "text", "message"),
    [
        (
            ["--jsonl", "-"],
            '{"text": "a"}\n{"text": "b',
            "line 2 of standard input is not valid JSON",
        ),
        (["--jsonl", "-"], json.dumps(KEY), 'Each line must be like {"text"'),
        (["--types=emails", "-"], "", "credit_card"),
        (["--pattern=a=(", "-"], "", "unclosed group"),
        (["absent"], "", "could not read absent"),
        (["--model=toxicity", "-"], "", "stockade setup models toxicity"),
        (["--model=./absent", "-"], "", "absent/config.json"),
    ],
    # Some hold a random key, and every worker must give a test the same name.
    ids=lambda _: "",
)
def test_bad_input_is_explained(stockade, words, text, message):
    result = scan(stockade, *words, input=text)

    assert result.status == 2
    assert message in result.stderr
    assert KEY not in result.stderr


def test_the_default_model_is_fetched_and_finds_names_in_prose(stockade, internet):
    Hub(internet, {NAMES_MODEL: TOOLS / "models" / NAMES_MODEL}, "huggingface.co")
    text = "Zoë O'Brien met Rahul K. Mehta at Siemens in Berlin.\nlet x: Vec<Token> = parse();"

    setup = stockade.cli("setup", "models", timeout=300).ok()

    assert "100% of 433 MB" in setup.stderr
    assert found(stockade, [text]) == [
        [("person_name", "Zoë O'Brien"), ("person_name", "Rahul K. Mehta")]
    ]
    assert found(stockade, [text], "--no-model") == [[]]


@pytest.fixture
def hub(stockade, internet):
    hub = Hub(internet, {"acme/tiny": TINY})
    stockade.env |= {"HF_ENDPOINT": hub.url, "HF_HUB_ETAG_TIMEOUT": "1500000000"}
    return hub


def setup(stockade, name="acme/tiny", **env):
    return stockade.cli("setup", "models", name, env=env)


def test_a_broken_download_is_resumed_and_a_damaged_file_is_replaced(stockade, hub):
    weights = stockade.state / "models/acme/tiny/model.safetensors"
    hub.breaks_at = 4000
    assert "again to resume" in setup(stockade).failed().stderr
    assert "not installed" in scan(stockade, "--model=acme/tiny", "-").stderr

    hub.breaks_at = None
    hub.storage.requests.clear()
    setup(stockade, HF_TOKEN="canary").ok()
    setup(stockade).ok()

    [rest] = hub.storage.requests
    assert (rest.headers["Range"], rest.headers["Authorization"]) == ("bytes=4000-", None)
    assert any(request.headers["Authorization"] == "Bearer canary" for request in hub.site.requests)
    scan(stockade, "--model=acme/tiny", "-").ok()

    weights.write_bytes(b"damaged")
    assert "model.safetensors" in scan(stockade, "--model=acme/tiny", "-").failed().stderr
    setup(stockade).ok()
    assert weights.read_bytes() == (TINY / weights.name).read_bytes()


def test_a_wrong_digest_installs_nothing(stockade, hub):
    hub.is_corrupt = True

    assert "does not match the digest" in setup(stockade).failed().stderr

    assert not list(stockade.state.glob("models/acme/tiny/model.*"))
    hub.is_corrupt = False
    setup(stockade).ok()


def test_what_cannot_be_installed_is_explained(stockade, hub):
    other = hub.models["acme/other"] = Path(shutil.copytree(TINY, stockade.folder / "other"))
    (other / "config.json").write_text('{"model_type": "gpt2"}')

    assert "Use a BERT" in setup(stockade, "acme/other").failed().stderr
    assert "Check the name" in setup(stockade, "acme/absent").failed().stderr
    assert "names no model" in setup(stockade, "acme/../up").failed().stderr
    assert "HF_HUB_OFFLINE" in setup(stockade, HF_HUB_OFFLINE="1").failed().stderr
    assert hub.storage.requests == []
