"""What a sandbox is created with."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import TypedDict

from ._errors import StockadeError
from ._results import Json

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Document = Json | str | os.PathLike[str]


class Options(TypedDict, total=False):
    policy: Document
    """A policy as a dict, or the path of one. Default: no host is allowed."""
    allow: Sequence[str]
    """Hosts to allow, as with `--allow`."""
    secrets: Mapping[str, str | Sequence[str]]
    """For each variable, the hosts that get its real value. Inside, it holds a decoy."""
    workspace: str | os.PathLike[str]
    """A folder on the server's machine. Changes to it wait for `apply`."""
    template: str
    timeout: int
    """Seconds until it is killed. Default: 300."""
    env: Mapping[str, str]
    metadata: Mapping[str, str]


def request_body(options: Options) -> Json:
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"unknown option {unknown[0]!r}; use {', '.join(Options.__annotations__)}")
    policy = document(options.get("policy", {}))
    if allow := options.get("allow"):
        network = policy.setdefault("network", {})
        network["allow"] = [*_listed(network.get("allow", [])), *_listed(allow)]
    for name, hosts in options.get("secrets", {}).items():
        policy.setdefault("secrets", []).append({"env": name, "hosts": _listed(hosts)})
    if "workspace" in options:
        policy.setdefault("sandbox", {})["workspace"] = os.path.abspath(options["workspace"])
    return {
        "policy": policy,
        "template": options.get("template"),
        "timeout": options.get("timeout"),
        "envs": dict(options.get("env", {})),
        "metadata": dict(options.get("metadata", {})),
    }


def document(source: Document) -> Json:
    """A copy of a dict, or the contents of a TOML or JSON file."""
    if isinstance(source, dict):
        return deepcopy(source)
    try:
        text = Path(source).read_text("utf-8-sig")
        parsed: Json = json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text)
    except (OSError, ValueError) as error:
        raise StockadeError(f"cannot read {source}: {error}") from error
    return parsed


def _listed(hosts: str | Sequence[str]) -> list[str]:
    return [hosts] if isinstance(hosts, str) else list(hosts)
