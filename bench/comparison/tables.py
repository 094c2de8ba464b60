"""Results as Markdown tables, and their marked places in a page."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    name: str
    """It stands in a page between `<!-- compare NAME -->` and `<!-- end -->`."""
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Line:
    table: Table
    cells: tuple[str, ...]
    """The first one names the line."""


HEADLINE = Table("headline", ("Work", "Stockade", "Peer", "Ratio", "Target"))


def headline(
    work: str,
    stockade: str,
    peer: str,
    ratio: float,
    *,
    at_most: float | None = None,
    at_least: float | None = None,
) -> Line:
    """Stockade's figure over the peer's, beside one of the two kinds of target."""
    if at_most is not None:
        target, met = f"at most {at_most:g}", ratio <= at_most
    else:
        assert at_least is not None
        target, met = f"at least {at_least:g}", ratio >= at_least
    verdict = target if met else f"{target}: **missed**"
    return Line(HEADLINE, (work, stockade, peer, f"{ratio:.2f}", verdict))


def grouped(lines: Iterable[Line]) -> dict[Table, dict[str, str]]:
    """Each table's lines as text, by their names."""
    tables: dict[Table, dict[str, str]] = {}
    for line in lines:
        assert len(line.cells) == len(line.table.columns), line
        tables.setdefault(line.table, {})[line.cells[0]] = as_text(line.cells)
    return tables


def as_text(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def render(table: Table, lines: Iterable[str]) -> str:
    return "\n".join([as_text(table.columns), "|---" * len(table.columns) + "|", *lines])


def rewrite(page: str, lines: Iterable[Line], *, keep_others: bool) -> str:
    """A table with no place in the page is added at its end, so that no result is lost."""
    for table, fresh in grouped(lines).items():
        start, end = f"<!-- compare {table.name} -->\n", "<!-- end -->"
        if start not in page:
            page += f"\n{start}{end}\n"
        before, _, rest = page.partition(start)
        old, marker, after = rest.partition(end)
        if not marker:
            raise ValueError(f"no `{end}` follows `{start.strip()}`")
        kept = _lines_of(old, table) if keep_others else {}
        page = f"{before}{start}\n{render(table, (kept | fresh).values())}\n\n{end}{after}"
    return page


def _lines_of(text: str, table: Table) -> dict[str, str]:
    found = text.strip().splitlines()
    if found[:1] != [as_text(table.columns)]:
        return {}
    return {re.split(r" \|", line)[0].removeprefix("| "): line for line in found[2:]}
