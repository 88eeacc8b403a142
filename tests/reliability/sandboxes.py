"""Sandboxes as Inspect sees them, and the checks that come before breaking one."""

import contextlib
import json

import anyio

from tests import support


def compose_file(folder, **default):
    """A file with one offline service."""
    service = {
        "image": support.BUSYBOX,
        "command": "sleep 100000",
        "init": True,
        "network_mode": "none",
    }
    path = folder / "compose.yaml"
    path.write_text(json.dumps({"services": {"default": service | default}}))
    return str(path)


@contextlib.asynccontextmanager
async def environment(config):
    from dash_sandboxes import PodmanSandboxEnvironment as provider

    support.require_isolated()
    await provider.task_init("startup", config)
    try:
        environments = await provider.sample_init("faults", config, {})
        try:
            await require_contained(environments["default"])
            yield environments["default"]
        finally:
            await provider.sample_cleanup("faults", config, environments, False)
    finally:
        await provider.task_cleanup("shutdown", config, True)


async def sh(sandbox, script, **options):
    return await sandbox.exec(["sh", "-c", script], **options)


async def require_contained(sandbox):
    """What follows kills every process and deletes system files, so be sure where it runs."""
    support.require_not_our_namespaces((await sh(sandbox, support.SHOW_NAMESPACES)).stdout)


async def require_limit(sandbox, controller, value):
    """Hogs run only under a limit that the kernel has."""
    files = {"pids": "pids.max pids/pids.max", "memory": "memory.max memory/memory.limit_in_bytes"}
    found = await sh(sandbox, f"cd /sys/fs/cgroup; cat {files[controller]}")
    assert found.stdout.split() == [str(value)], f"this host does not limit {controller}"


async def processes(sandbox, text):
    """The command lines that hold `text`."""
    listing = await sandbox.exec(["ps", "-A", "-o", "args"])
    assert listing.success
    return [line.strip() for line in listing.stdout.splitlines() if text in line]


async def eventually(condition, timeout=60):
    with anyio.fail_after(timeout):
        while not await condition():
            await anyio.sleep(0.05)


async def container_name(sandbox):
    return (await sandbox.connection()).container
