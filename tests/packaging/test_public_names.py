"""What users import and call. Add to these tables freely; a change or a removal breaks someone."""

import ast
import dataclasses
import enum
import importlib
import inspect
import pkgutil

import pytest

import dash_sandboxes
from dash_sandboxes import bridge, tools
from dash_sandboxes._library.process import Output, SyncOutput
from dash_sandboxes.tools import inspect as inspect_tools
from tests.support import ROOT

PACKAGE = ROOT / "src" / "dash_sandboxes"

NAMES = {
    "dash_sandboxes": """
        Sandbox SyncSandbox Process SyncProcess ExecResult FileInfo Snapshot Stats
        Change Connection SandboxRecord ServiceRecord
        ApptainerConfig BridgeConfig OciConfig PodmanConfig SlurmConfig OutsideEndpoint
        ApptainerSandboxEnvironment BridgeSandboxEnvironment PodmanSandboxEnvironment
        OciSandboxEnvironment SlurmSandboxEnvironment podman
        CommandTimeoutError ConfigError EndpointError EngineError ImageError NotRunningError
        OutputLimitError ProtocolError SandboxError SandboxLostError StartupError UnknownUserError
        UnsupportedError
    """,
    "dash_sandboxes.bridge": """
        BridgeServer BindingInUseError BridgeError BridgeLostError InvalidBindingError
        NoBindingError NonceMismatchError Binding load_binding
    """,
    "dash_sandboxes.tools": """
        CONTAINERFILE LedgerError LedgerSummary SandboxToolCore SandboxToolPolicy
        build_sandbox_tool_core_eval read_ledger verify_ledger build_sdk_inventory
    """,
    "dash_sandboxes.tools.inspect": "core_tools sample_ledger sample_workspace with_tool_core",
}

ADAPTER_NAMES = {
    "enclave": "PodmanNotebookSandbox PodmanSandbox register",
    "harbor": "PodmanEnvironment",
    "nemo": "AsyncPodmanSandbox PodmanSandbox PodmanSandboxManager",
}

CALLS = {
    dash_sandboxes.Sandbox: "(config=None)",
    dash_sandboxes.SyncSandbox: "(config=None)",
    dash_sandboxes.OutsideEndpoint: "(url, env_var)",
    bridge.BridgeServer: "(box, *, binding_dir=None, user_id, ledger=None, budget=None)",
    tools.SandboxToolCore: "(root, policy=None, *, config=None, ledger_path=None)",
    tools.build_sandbox_tool_core_eval: "(out_dir, *, config=None)",
    dash_sandboxes.podman: "()",
    dash_sandboxes.PodmanSandboxEnvironment: "(container_id, working_dir='/workspace')",
    dash_sandboxes.PodmanSandboxEnvironment.exec: "(cmd, input=None, cwd=None, env=None, "
    "user=None, timeout=None, timeout_retry=True, concurrency=True, *, truncate=None)",
    bridge.load_binding: "(binding_dir, user_id)",
    tools.build_sdk_inventory: "(out_dir, *, config=None)",
    tools.read_ledger: "(path, *, head=None)",
    tools.verify_ledger: "(path, *, head=None)",
    inspect_tools.core_tools: "(names=None, *, core=None)",
    inspect_tools.sample_ledger: "(state)",
    inspect_tools.sample_workspace: "(state)",
    inspect_tools.with_tool_core: "(solver, *, policy=None, config=None, directory='tool-core')",
}

SANDBOX = {
    *("id", "status", "is_running", "working_dir", "services"),
    "start(force_build=False)",
    "stop()",
    "service(name)",
    "exec(command, *, input=None, cwd=None, env=None, user=None, timeout=None, truncate=None, "
    "output_limit=10485760)",
    "spawn(command, *, cwd=None, env=None, user=None, tty=False)",
    "forward(port)",
    "read_file(path, text=True, *, user=None, limit=None)",
    "write_file(path, contents, *, user=None, mode=None)",
    "stat(path, *, user=None)",
    "list_dir(path='.', *, user=None)",
    "upload(local, remote, *, user=None)",
    "download(remote, local, *, user=None)",
    "snapshot(name=None)",
    "list_snapshots()",
    "delete_snapshot(snapshot)",
    "fork()",
    "forks(n)",
    "stats()",
    "set_allowed_hosts(hosts)",
    "record()",
    "changes()",
    "resolve_outside_endpoint(url)",
}
PROCESS = {
    "returncode",
    "write(data)",
    "close_stdin()",
    "kill(signal=9)",
    "wait(timeout=None)",
    "resize(rows, columns)",
}
OUTPUT = {
    "read(n=-1, *, timeout=None)",
    "readline(*, timeout=None)",
    "readuntil(separator, *, timeout=None)",
}
MEMBERS = {
    dash_sandboxes.Sandbox: SANDBOX,
    dash_sandboxes.SyncSandbox: SANDBOX,
    dash_sandboxes.Process: PROCESS,
    dash_sandboxes.SyncProcess: PROCESS,
    Output: OUTPUT,
    SyncOutput: OUTPUT,
    dash_sandboxes.ExecResult: {
        *("returncode", "success", "truncated"),
        *("stdout", "stderr", "stdout_bytes", "stderr_bytes"),
    },
    dash_sandboxes.FileInfo: {"name", "kind", "is_dir", "size", "mode", "mtime"},
    dash_sandboxes.Snapshot: {"name", "image", "created"},
    dash_sandboxes.Stats: {"memory_bytes", "memory_limit_bytes", "cpu_seconds", "pids"},
    dash_sandboxes.SandboxRecord: {"name", "services", "connections", "connections_truncated"},
    dash_sandboxes.ServiceRecord: {
        *("image", "image_digest", "peak_memory_bytes", "cpu_seconds", "oom_kills", "disk_bytes"),
        *("memory_limit_bytes", "disk_limit_bytes", "limits_met"),
    },
    dash_sandboxes.Change: {"path", "kind"},
    dash_sandboxes.Connection: {
        *("service", "host", "port", "allowed"),
        *("count", "failed", "bytes_sent", "bytes_received"),
    },
    bridge.BridgeServer: {"binding_path", "ledger_path"},
    tools.SandboxToolCore: {
        *("root", "policy", "ledger_path", "ledger_head"),
        "manifest()",
        "call(name, args=None)",
        "call_async(name, args=None)",
        "close()",
        "close_async()",
    },
    tools.LedgerSummary: {
        *("path", "intact", "bad_line", "problem", "lines", "head", "torn_bytes"),
        *("tools", "errors", "first_failures"),
    },
}

EVERY_CONFIG = {"format_version": 1, "truncate": True}
CONTAINER = {
    **EVERY_CONFIG,
    **dict.fromkeys(["image", "file", "network", "memory", "cpus", "user", "working_dir"]),
    "allow_hosts": None,
    "disk": None,
    "env": {},
    "endpoints": (),
}
DEFAULTS = {
    dash_sandboxes.PodmanConfig: {**CONTAINER, "runtime": None},
    dash_sandboxes.OciConfig: {**CONTAINER, "runtime": None},
    dash_sandboxes.ApptainerConfig: CONTAINER,
    dash_sandboxes.SlurmConfig: {
        **CONTAINER,
        **dict.fromkeys(["partition", "account", "gpus"]),
        "engine": "apptainer",
        "per_job": 1,
        "time_limit": 4 * 3600,
        "queue_timeout": 3600,
        "srun_args": (),
    },
    dash_sandboxes.BridgeConfig: {**EVERY_CONFIG, "binding_dir": None, "user_id": None},
    tools.SandboxToolPolicy: {
        "max_write_bytes": 2**20,
        "max_files_per_project": 64,
        "cmd_timeout_s": 30,
        "allowed_commands": (
            *("cat", "echo", "grep", "head", "ls"),
            *("pwd", "sleep", "tail", "true", "wc"),
        ),
        "max_output_bytes": 2**20,
        "max_environments": 4,
        "max_snapshots": 16,
        "max_detached": 8,
        "memory_mb": 1024,
        "lua_system_access": False,
    },
}


def name_of(thing):
    return thing.__name__


def parameters(function):
    """The signature as a caller sees it: no `self`, and no types."""
    kept = [
        each.replace(annotation=each.empty, default=plain(each.default))
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(kept))


def plain(default):
    return default.value if isinstance(default, enum.Enum) else default


def public_modules(folder, prefix):
    for module in pkgutil.iter_modules([str(folder)]):
        if not module.name.startswith("_"):
            yield f"{prefix}.{module.name}"
            yield from public_modules(folder / module.name, f"{prefix}.{module.name}")


def test_every_other_module_is_private():
    adapters = {f"dash_sandboxes.adapters.{name}" for name in ADAPTER_NAMES}
    found = {"dash_sandboxes", *public_modules(PACKAGE, "dash_sandboxes")}
    assert found == {*NAMES, "dash_sandboxes.adapters", *adapters}


@pytest.mark.parametrize("name", NAMES)
def test_a_modules_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(NAMES[name].split())
    assert [each for each in module.__all__ if not hasattr(module, each)] == []


def test_type_checkers_see_the_names_that_load_lazily():
    tree = ast.parse((PACKAGE / "__init__.py").read_text())
    exported = [
        node.asname
        for node in ast.walk(tree)
        if isinstance(node, ast.alias) and node.asname == node.name
    ]
    assert sorted(exported) == dash_sandboxes.__all__


@pytest.mark.parametrize("adapter", ADAPTER_NAMES)
def test_an_adapters_names(adapter):
    """Read from the source, because importing an adapter needs its harness."""
    tree = ast.parse((PACKAGE / "adapters" / adapter / "__init__.py").read_text())
    declared = [
        name
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign | ast.AugAssign) and ast.unparse(node).startswith("__all__ ")
        for name in ast.literal_eval(node.value)
    ]
    assert sorted(declared) == sorted(ADAPTER_NAMES[adapter].split())


@pytest.mark.parametrize("function", CALLS, ids=name_of)
def test_parameters(function):
    assert parameters(function) == CALLS[function]


@pytest.mark.parametrize("cls", MEMBERS, ids=name_of)
def test_members(cls):
    found = {
        name + (parameters(member) if callable(member) else "")
        for name, member in inspect.getmembers(cls)
        if not name.startswith("_")
    }
    if dataclasses.is_dataclass(cls):
        found |= {field.name for field in dataclasses.fields(cls)}
    assert found == MEMBERS[cls]


@pytest.mark.parametrize("cls", DEFAULTS, ids=name_of)
def test_fields_and_their_defaults(cls):
    assert dict(cls()) == DEFAULTS[cls]
