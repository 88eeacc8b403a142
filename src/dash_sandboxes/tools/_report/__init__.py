"""The evaluation report: nineteen real calls, nineteen checks, and what may be claimed of them."""

import json
import os
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ..._errors import ConfigError
from ..._loading.resolve import Source
from .._policy import SandboxToolPolicy
from .._tool_core import SandboxToolCore
from .checks import judge, make_calls
from .files import save, writing_in
from .inventory import build_sdk_inventory, or_default_image
from .markdown import render_report

__all__ = ["build_sandbox_tool_core_eval", "build_sdk_inventory", "save"]

SCHEMA_VERSION = "tinymind-sandbox-tool-core-eval-v1"

_POLICY = SandboxToolPolicy(max_write_bytes=16384, max_files_per_project=16, cmd_timeout_s=3.0)


def build_sandbox_tool_core_eval(
    out_dir: str | os.PathLike[str], *, config: Source = None
) -> dict[str, Any]:
    """Make the nineteen calls, write the JSON and Markdown reports, and return the report.

    A check that fails, even for want of an engine or an image, turns the claim gate off.

    Args:
        out_dir: Where the reports go. Each run keeps its workspace and ledger in a new subfolder.
        config: What `Sandbox` takes. By default `DASH_SANDBOXES_IMAGE`, or else `CONTAINERFILE`.
    """
    out_dir = Path(out_dir).resolve()
    config = or_default_image(config)
    json_path = out_dir / "sandbox_tool_core_eval_report.json"
    markdown_path = json_path.with_suffix(".md")
    created = datetime.now(UTC)
    with writing_in(out_dir):
        run_dir = Path(tempfile.mkdtemp(prefix=f"run-{created:%Y%m%d-%H%M%S}-", dir=out_dir))
    try:
        core = SandboxToolCore(run_dir / "workspace", _POLICY, config=config)
    except ConfigError:
        run_dir.rmdir()
        raise
    with core:
        calls = make_calls(core)
    checks = judge(core, calls)
    report = {
        "schema_version": SCHEMA_VERSION,
        "created_at": created.isoformat(timespec="seconds"),
        "sandbox_root": str(core.root),
        "ledger_path": str(core.ledger_path),
        "ledger_head": core.ledger_head,
        "tool_manifest": core.manifest(),
        "sdk_inventory": build_sdk_inventory(run_dir, config=config),
        "checks": checks,
        "calls": calls,
        "json_path": str(json_path),
        "markdown_path": str(markdown_path),
        "claim_gate": _claim_gate(checks),
    }
    save(json_path, json.dumps(report, indent=2))
    save(markdown_path, render_report(report))
    return report


def _claim_gate(checks: dict[str, bool]) -> dict[str, object]:
    failed = [name for name, passed in checks.items() if not passed]
    outcome = f"Failed: {', '.join(failed)}." if failed else f"All {len(checks)} checks passed."
    return {
        "sandbox_tool_core_ready": not failed,
        "host_unrestricted_execution_claim_allowed": False,
        "reason": f"{outcome} Tools run only in containers, so none shows execution on the host.",
    }
