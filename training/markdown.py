"""Render a report of nested mappings as Markdown."""

import re
from collections.abc import Mapping
from typing import Any


def render_markdown(report: Mapping[str, Any], heading_level: int = 2) -> str:
    """Render scalars as a list, a mapping of flat mappings as a table, and others as sections."""
    scalars = {name: value for name, value in report.items() if not isinstance(value, Mapping)}
    blocks = ["\n".join(f"- {format_value(k)}: {format_value(v)}" for k, v in scalars.items())]
    for name, section in report.items():
        if name in scalars or not section:
            continue
        title = format_value(name[:1].upper() + name[1:])
        blocks.append(f"{'#' * min(heading_level, 6)} {title}")
        if _is_table(section):
            blocks.append(_render_table(section))
        else:
            blocks.append(render_markdown(section, heading_level + 1))
    return "\n\n".join(filter(None, blocks))


def format_value(value: Any) -> str:
    """Format `value` on one line. Names come from users' files, so markup is escaped."""
    if isinstance(value, list | tuple):
        return ", ".join(map(format_value, value)) or "none"
    if isinstance(value, float):
        return f"{value:,.4g}" if abs(value) < 1e4 else f"{value:,.0f}"
    if type(value) is int:
        return f"{value:,}"
    text = "–" if value is None else " ".join(str(value).split())
    return re.sub(r"[\\|<>\[\]*`]", r"\\\g<0>", text)


def _is_table(rows: Mapping[str, Any]) -> bool:
    return all(
        isinstance(row, Mapping) and not any(isinstance(value, Mapping) for value in row.values())
        for row in rows.values()
    )


def _render_table(rows: Mapping[str, Mapping[str, Any]]) -> str:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines: list[list[Any]] = [["", *columns], ["---"] * (len(columns) + 1)]
    lines += [[name, *map(row.get, columns)] for name, row in rows.items()]
    return "\n".join(f"| {' | '.join(map(format_value, line))} |" for line in lines)
