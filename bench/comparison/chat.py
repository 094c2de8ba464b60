"""The time to the first token of a 200 KB chat request with secrets, of which 4 KB is new."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from sealed import WARM_UP_ROUNDS, Timing, summarise

from comparison import conversation, routes
from comparison.bench import Bench, Row, check
from comparison.nginx import HOST, Origin
from comparison.routes import MITMPROXY, NGINX, STOCKADE, milliseconds
from comparison.scripted_model import LATER_TOKENS, Received, event, scripted_model
from comparison.tables import Line, headline

SIZE = 200_000
# Redaction and rehydration are on by default. The model's key is brokered, so replies are scrubbed.
POLICY = f"""
[injection]
action = "block"

[[secrets]]
env = "MODEL_KEY"
hosts = ["{HOST}"]
"""


def measure(bench: Bench) -> Iterator[Line]:
    timings, details = first_tokens(bench, SIZE, rounds=60 if bench.quick else 300)
    yield from details
    p50 = {name: milliseconds(timing.p50) for name, timing in timings.items()}
    yield headline(
        "First token of a 200 KB chat request",
        p50[STOCKADE],
        f"nginx {p50[NGINX]}; mitmproxy {p50[MITMPROXY]}",
        timings[STOCKADE].p50 / timings[NGINX].p50,
        at_most=3,
    )


def first_tokens(bench: Bench, size: int, rounds: int) -> tuple[dict[str, Timing], list[Line]]:
    project, results = routes.workspace(bench), conversation.results()
    shutil.copy(Path(__file__).with_name("chat_client.py"), project)
    (project / "history.txt").write_text(conversation.history(size, results))
    origin = Origin.new(bench.folder)
    times: dict[str, list[float]] = {}
    with scripted_model(origin) as model, routes.all_routes(bench, origin, POLICY) as ways:
        for route in ways.values():
            route.ask(f"exec python3 chat_client.py {route.url} history.txt")
        for number in range(-WARM_UP_ROUNDS, rounds):
            if number == 0:
                times = {name: [] for name in ways}
                cpu = {name: route.cpu_seconds() for name, route in ways.items()}
            turn = conversation.turn(size + number, next(results))
            for name, route in ways.items():
                waited, first, rest = json.loads(route.ask(turn))
                check_reply(name, first + rest)
                check_request(name, model.get())
                times.get(name, []).append(waited)
        timings = {name: summarise(each) for name, each in times.items()}
        details = [
            route.details(
                f"First token, {name}",
                "",
                timings[name],
                (route.cpu_seconds() - cpu[name]) / rounds,
            )
            for name, route in ways.items()
        ]
    routes.check_recorded(bench, "/v1/chat/completions", WARM_UP_ROUNDS + rounds)
    return timings, details


def check_reply(name: str, reply: str) -> None:
    expected = event(f"Use {routes.PASSWORD}") + event(" word") * LATER_TOKENS + "data: [DONE]\n\n"
    check(reply == expected, f"the reply through {name} was {reply[:300]!r}")


def check_request(name: str, request: Received) -> None:
    """The peers are the control: through them, every secret reaches the model."""
    secrets = [routes.PASSWORD, *routes.SECRETS.values()]
    leaked = sum(secret.encode() in request.body for secret in secrets)
    check(leaked == (0 if name == STOCKADE else len(secrets)), f"{leaked} secrets passed {name}")
    if name == STOCKADE:
        check(request.authorization == f"Bearer {routes.BROKERED_KEY}", "the key was not attached")


ROW = Row(measure, routes.prepare)
