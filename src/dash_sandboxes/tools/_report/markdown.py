"""The reports as Markdown. Any text that is not our own goes through `code`."""

import json
import re
from typing import Any

from ..._runtime.redact import printable
from .._verify import LedgerSummary


def code(value: object) -> str:
    """A code span that its content cannot end, so no link, image or HTML in it is rendered."""
    text = value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
    text = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if text != text.strip("` ") else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def render_report(report: dict[str, Any]) -> str:
    gate, inventory = report["claim_gate"], report["sdk_inventory"]
    installed = inventory["host"]["packages"] | inventory["host"]["programs"]
    lines = [
        "# Sandbox tool core evaluation",
        "",
        *(f"- {name}: {code(value)}" for name, value in gate.items()),
        f"- Created: {code(report['created_at'])}",
        f"- Ledger: {code(report['ledger_path'])}",
        f"- Ledger head: {code(report['ledger_head'])}",
        f"- Inventory: {code(inventory['json_path'])}",
        *_section(
            "Checks",
            [f"{name}: {'pass' if ok else '**FAIL**'}" for name, ok in report["checks"].items()],
        ),
        *_section("Calls", [_call(call) for call in report["calls"]]),
        *_section("Installed on the host", _pairs(installed)),
        *_section("Installed in the image", _pairs(inventory["image"]["programs"])),
    ]
    return "\n".join(lines)


def render_summary(summary: LedgerSummary) -> str:
    lines = [
        "# Ledger summary",
        "",
        f"- Ledger: {code(summary.path)}",
        f"- Chain: {'intact' if summary.intact else f'**broken.** {summary.problem}'}",
        f"- Lines verified: {summary.lines}",
        f"- Head: {code(summary.head)}",
        f"- Bytes in an unfinished last line: {summary.torn_bytes}",
        *_section("Calls by tool", _pairs(summary.tools)),
        *_section("Failures by code", _pairs(summary.errors)),
        *_section(
            "First failures",
            [f"Line {entry['seq']}: {_call(entry)}" for entry in summary.first_failures],
        ),
    ]
    return "\n".join(lines)


def _call(call: dict[str, Any]) -> str:
    outcome = "ok" if call["ok"] else code(call.get("error"))
    message = f" {code(call['message'])}" if "message" in call else ""
    return f"{code(call['tool'])} {code(call.get('args'))}: {outcome}{message}"


def _pairs(values: dict[str, Any]) -> list[str]:
    return [f"{code(name)}: {code(value)}" for name, value in values.items() if value]


def _section(title: str, items: list[str]) -> list[str]:
    return ["", f"## {title}", "", *(f"- {item}" for item in items or ["none"])]
