"""The report's nineteen calls, and what each must show."""

from typing import Any

from ..._errors import SandboxError
from .._ledger import LedgerError, canonical, sha256
from .._tool_core import SandboxToolCore
from .._verify import read_ledger

_NOTE = "Written through the tool core.\n"
_PROJECT = {"README.md": "# Demo\n", "src/main.lua": "return 42\n"}

# By the label that `judge` knows each by.
_CALLS: dict[str, tuple[str, dict[str, Any]]] = {
    "manifest": ("core.manifest", {}),
    "lua": ("lua.eval", {"code": "local a = 6; local b = 7; return a * b"}),
    "write": ("fs.write", {"path": "notes/note.txt", "content": _NOTE}),
    "read": ("fs.read", {"path": "notes/note.txt"}),
    "project": ("project.create", {"name": "demo", "files": _PROJECT}),
    "command": ("cmd.run", {"argv": ["echo", "in the workspace"]}),
    "create": ("sandbox.env.create", {"name": "main"}),
    "put": ("sandbox.env.file_put", {"name": "main", "path": "data/note.txt", "content": _NOTE}),
    "get": ("sandbox.env.file_get", {"name": "main", "path": "data/note.txt"}),
    "run": ("sandbox.env.run", {"name": "main", "argv": ["cat", "data/note.txt"]}),
    "detached": ("sandbox.env.run_detached", {"name": "main", "argv": ["echo", "detached"]}),
    "snapshot": ("sandbox.env.snapshot", {"name": "main", "snapshot": "first"}),
    "fork": ("sandbox.env.fork", {"source": "main", "child": "copy"}),
    "stop": ("sandbox.env.stop", {"name": "main"}),
    "dashboard": ("sandbox.env.dashboard", {}),
    "resources": ("sandbox.env.resources", {}),
    "escape": ("fs.write", {"path": "../escape.txt", "content": _NOTE}),
    "forbidden": ("cmd.run", {"argv": ["powershell", "-Command", "Get-Date"]}),
    "unknown": ("no.such.tool", {}),
}


def make_calls(core: SandboxToolCore) -> list[dict[str, Any]]:
    calls = []
    for name, args in _CALLS.values():
        try:
            reply = core.call(name, args)
        except SandboxError as error:
            reply = {"ok": False, "error": "host_failure", "message": str(error)}
        calls.append({"tool": name, "args": args, **reply})
    return calls


def judge(core: SandboxToolCore, calls: list[dict[str, Any]]) -> dict[str, bool]:
    replies = dict(zip(_CALLS, calls, strict=True))

    def got(label: str, *keys: str) -> Any:
        """A field of a reply that succeeded, else None."""
        value = replies[label] if replies[label]["ok"] else None
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def on_host(path: str, text: str) -> bool:
        file = core.root / path
        return file.is_file() and file.read_bytes() == text.encode()

    def status(environment: str) -> Any:
        return got("dashboard", "result", "environments", environment, "status")

    def listed(snapshot: object) -> bool:
        return snapshot in (got("dashboard", "result", "snapshots") or ())

    try:
        lines = list(read_ledger(core.ledger_path, head=core.ledger_head))
    except LedgerError:
        lines = []
    checks = {
        "manifest_exposes_policy": got("manifest", "result", "policy")
        == core.policy.model_dump(mode="json"),
        "lua_subset_executes": got("lua", "result") == 42,
        "file_roundtrip_inside_root": got("read", "result") == _NOTE
        and on_host("notes/note.txt", _NOTE),
        "project_scaffold_inside_root": got("project")
        and all(on_host(f"demo/{path}", text) for path, text in _PROJECT.items()),
        "allowlisted_cmd_runs": got("command", "stdout") == "in the workspace\n",
        "isolated_env_created": got("create") and status("main"),
        "file_api_roundtrip": got("get", "result", "content") == _NOTE
        and not (core.root / "data").exists(),
        "isolated_env_runs_command": got("run", "stdout") == _NOTE,
        "detached_command_started": got("detached", "result", "stdout_path"),
        "isolated_env_snapshot_saved": got("snapshot") and listed("first"),
        "isolated_env_forked": got("fork") and status("copy") == "running",
        "sandbox_stop_auto_snapshot": got("stop", "result", "auto_snapshot", "ok")
        and listed(got("stop", "result", "auto_snapshot", "snapshot"))
        and status("main") == "stopped",
        "dashboard_present": got("dashboard", "result", "usage", "memory_bytes"),
        "resource_accounting_present": got("resources", "result", "sandbox_provisioned_memory_mb"),
        "path_escape_rejected": replies["escape"].get("error") == "path_escape"
        and not (core.root.parent / "escape.txt").exists(),
        "non_allowlisted_cmd_rejected": replies["forbidden"].get("error")
        == "command_not_allowlisted",
        "unknown_tool_rejected": replies["unknown"].get("error") == "unknown_tool",
        "ledger_hashes_present": lines and all(map(_hashes_match, lines, calls)),
        "ledger_count_matches_calls": len(lines) == len(calls),
    }
    return {name: bool(passed) for name, passed in checks.items()}


def _hashes_match(line: dict[str, Any], call: dict[str, Any]) -> bool:
    request = {key: call[key] for key in ("tool", "args")}
    reply = {key: value for key, value in call.items() if key not in request}
    if reply.get("error") == "host_failure":
        del reply["message"]  # that call raised, so its line hashes the code alone
    hashes = [sha256(canonical(each)) for each in (request, reply)]
    return hashes == [line["input_sha256"], line["output_sha256"]]
