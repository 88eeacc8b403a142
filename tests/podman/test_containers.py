"""State and its evidence, snapshots, and attaching."""

import json
import sys
import textwrap
from datetime import UTC, datetime
from pathlib import Path

import pytest

from dash_sandboxes import PodmanSandboxEnvironment, Sandbox
from dash_sandboxes._engines.podman import snapshots
from dash_sandboxes._engines.podman.attaching import attach
from dash_sandboxes._errors import ConfigError, EngineError, ImageError
from dash_sandboxes._library.sandbox import temporary_snapshot
from dash_sandboxes._model.project import Limits, Secret
from dash_sandboxes._runtime.loop import call
from tests import support
from tests.podman.support import (
    build_project,
    inspected,
    limited,
    local,
    one_service,
    podman,
    podman_only,
    prepared,
    running,
    unique,
)
from tests.support import vm


@podman_only
async def test_state_follows_the_container():
    script = "until [ -e /stop ]; do sleep 0.05; done; echo out; echo err >&2; exit 4"
    async with running(one_service(command=("sh", "-c", script))) as sample:
        container = sample.container
        assert (await call(container.state())).running
        podman("cp", __file__, f"{container.name}:/stop")
        assert await call(container.wait()) == 4
        state = await call(container.state())
        assert (state.running, state.exit_code, state.exhausted) == (False, 4, None)
        assert sorted((await call(container.logs())).split()) == ["err", "out"]
    assert (await call(container.state())).description == "removed"


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"secrets": (Secret(name="key", target="/key", content="k3y"),)},
        {"command": ("sleep", "1d"), "working_dir": "/not/in/the/image"},
    ],
    ids=["run", "created first", "started again"],
)
@podman_only
async def test_a_container_knows_its_id(fields):
    async with running(one_service(**fields)) as sample:
        assert sample.container.id == inspected(sample.container.name)["Id"]


@local
@limited
@podman_only
async def test_a_kill_is_blamed_on_memory_only_with_evidence():
    limits = Limits(memory=32 << 20, memory_swap=32 << 20)
    hog = "until [ -e /go ]; do sleep 0.05; done; exec dd if=/dev/zero of=/dev/null bs=96M count=1"

    async def state_after(end):
        async with running(one_service(command=("sh", "-c", hog), limits=limits)) as sample:
            end(name := sample.container.name)
            assert await call(sample.container.wait()) == 137
            return await call(sample.container.state()), inspected(name)["State"]

    state, _ = await state_after(lambda name: podman("kill", name))
    assert state.exhausted is None
    for _ in range(5):
        state, recorded = await state_after(lambda name: podman("cp", __file__, f"{name}:/go"))
        assert not state.by_host
        # systemd may remove the cgroup before Podman has read it, which leaves no evidence.
        if vm.SESSION != "login" or recorded["OOMKilled"]:
            break
    assert state.exhausted == "out of memory (limit 32 MiB)"


@limited
async def test_a_container_with_no_pids_left_says_so():
    async with running(one_service(limits=Limits(pids=30))) as sample:
        assert await sample.fails("for n in $(seq 40); do sleep 1d >/dev/null 2>&1 & done")
        assert (await call(sample.container.state())).exhausted == "no pids left (limit 30)"


async def test_stats_follow_the_work():
    async with running(one_service()) as sample:
        before = await sample.box.stats()
        await sample.out("head -c 30000000 /dev/zero | md5sum; sleep 1d >/dev/null 2>&1 &")
        after = await sample.box.stats()
    assert (before.pids, after.pids, after.memory_limit_bytes) == (2, 3, None)
    assert after.cpu_seconds > before.cpu_seconds
    assert 0 < after.memory_bytes < 64 << 20


async def test_a_snapshot_keeps_the_files_and_the_images_settings_and_nothing_of_ours(tmp_path):
    dockerfile = """
        FROM BUSYBOX
        ENV OWN="a \\"b\\" \\$c"
        HEALTHCHECK --retries=9 CMD test "$OWN"
        ENTRYPOINT ["env"]
        CMD ["sleep", "$1 day"]
    """
    build = build_project(tmp_path, dockerfile).services["default"].build
    environment = {"TOKEN": "hunter2hunter2", "OWN": "replaced"}
    project = one_service(build=build, entrypoint=(), environment=environment, working_dir="/a b")
    name = unique()
    async with running(project) as sample:
        await sample.out("echo kept > file; rm /etc/group")
        snapshot = await sample.box.snapshot(name)
        with pytest.raises(ConfigError, match="already"):
            await sample.box.snapshot(name)
        with pytest.raises(ConfigError, match="cannot be the name"):
            await sample.box.snapshot("a b")
        await sample.out("echo later > file")

    saved = inspected(snapshot.image)
    assert saved["Config"]["Entrypoint"] == ["env"]
    assert saved["Config"]["Cmd"] == ["sleep", "$1 day"]
    podman("save", "--output", tmp_path / "saved.tar", snapshot.image)
    contents = (tmp_path / "saved.tar").read_bytes()
    assert [word for word in ("hunter2", sample.name) if word.encode() in contents] == []

    assert [each.image for each in await Sandbox.list_snapshots() if each.name == name] == [
        snapshot.image
    ]
    async with running(one_service(image=snapshot.image, entrypoint=())) as later:
        assert await later.out("pwd; cat file; ls /etc/group 2>&1 | grep -c No") == "/a b\nkept\n1"
        assert later.container.spec.image.healthcheck == sample.container.spec.image.healthcheck
        assert later.container.spec.image.healthcheck.retries == 9
        variables = await later.environment()
        assert (variables["OWN"], "TOKEN" in variables) == ('a "b" $c', False)
        with pytest.raises(ImageError, match="in use"):
            await Sandbox.delete_snapshot(name)
    await Sandbox.delete_snapshot(name)
    with pytest.raises(ImageError, match="no snapshot named"):
        await Sandbox.delete_snapshot(name)
    with pytest.raises(ImageError, match="not in Podman's store"):
        await prepared(one_service(image=snapshot.image, entrypoint=()))


async def test_a_temporary_snapshot_is_not_listed():
    async with running(one_service()) as sample:
        snapshot = await temporary_snapshot(sample.box)
    assert not inspected(snapshot.image)["Config"].get("Entrypoint")
    assert snapshot.name not in [each.name for each in await Sandbox.list_snapshots()]
    await Sandbox.delete_snapshot(snapshot)
    assert podman("image", "exists", snapshot.image, check=False).returncode == 1


@podman_only
def test_a_forks_image_that_cannot_be_removed_yet_is_left_to_the_reaper(busybox_image):
    program = f"""
        import subprocess
        from dash_sandboxes import SyncSandbox
        with SyncSandbox({busybox_image!r}) as box, box.fork() as fork:
            details = ["podman", "inspect", "--format={{{{.Image}}}}", f"{{fork.id}}-default"]
            image = subprocess.check_output(details, text=True).strip()
            subprocess.check_output(["podman", "create", "--name=holder", image, "true"])
        subprocess.check_output(["podman", "rm", "holder"])
        print(image, subprocess.call(["podman", "image", "exists", image]))
    """
    image, code = support.run(sys.executable, "-c", textwrap.dedent(program)).stdout.split()
    assert code == "0"
    support.wait_until(lambda: podman("image", "exists", image, check=False).returncode == 1)


def test_a_snapshot_of_format_1_is_still_listed():
    rows = json.loads((Path(__file__).parent / "snapshots-format-1.json").read_text())
    (found,) = [snapshot for row in rows for snapshot in snapshots.parse(row)]
    assert (found.name, found.image) == ("ready", "localhost/dash-sandboxes-snapshot:ready")
    assert found.created == datetime(2026, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "flags", [[], ["--read-only", "--user=agent", "--workdir=/home/agent"]], ids=["plain", "locked"]
)
@podman_only
async def test_attaching_to_a_container_of_someone_elses(flags):
    command = ["run", "-d", "--network=none", *flags, support.BUSYBOX, "sleep", "1d"]
    container_id = support.podman(*command).stdout.strip()
    folder = "/home/agent" if flags else "/workspace"
    try:
        for _ in range(2):
            environment = PodmanSandboxEnvironment(container_id[:12], folder)
            done = await environment.exec(["sh", "-c", "pwd; id -un"])
            assert done.stdout.split() == [folder, "agent" if flags else "root"]
        assert (await call(attach(container_id[:12], folder))).id == container_id
        assert inspected(container_id)["State"]["Running"]
        podman("stop", "--time=0", container_id)
        with pytest.raises(EngineError, match=r"it is (exited|stopped)"):
            await call(attach(container_id, folder))
    finally:
        podman("rm", "--force", "--time=0", container_id)
    with pytest.raises(EngineError, match="not in Podman's store"):
        await call(attach(container_id, folder))
