"""Podman as the host has it: one probe, the user's settings untouched, and limits that it lacks."""

import contextlib
import dataclasses
import json
import os
import shutil
import sys

import pytest

from dash_sandboxes._engines.podman import guest, host, limits, limits_in_force, mounts, networks
from dash_sandboxes._errors import EngineError, UnsupportedError
from dash_sandboxes._model.project import Limits, Mount, Network
from dash_sandboxes._runtime.loop import call
from tests import support
from tests.hosts.hosts import open_host
from tests.podman.support import compose, local, one_service, rootful, running, use_stdio

PROBE = """
import asyncio, logging
from dash_sandboxes._engines.podman import host
logging.basicConfig(level=1)
async def main():
    first, second = await asyncio.gather(host.probe(), host.probe())
    assert first is second
asyncio.run(main())
"""


@local
def test_the_host_is_asked_once_until_its_settings_change(tmp_path):
    settings = own_settings(tmp_path, "")
    env = {"XDG_CACHE_HOME": tmp_path, "CONTAINERS_CONF": settings}

    def probes():
        support.require_isolated()
        return support.run(sys.executable, "-c", PROBE, env=env).stderr.count("(enter)")

    assert [probes(), probes()] == [1, 0]
    settings.write_text(settings.read_text() + "\n")
    assert probes() == 1
    for saved in tmp_path.glob("dash-sandboxes/podman/info-*"):
        saved.write_text("{}")
    assert probes() == 1
    # Each job of a cluster has a temporary folder, and perhaps settings, of its own.
    env["TMPDIR"] = tmp_path
    assert probes() == 0
    assert len(list(tmp_path.glob("dash-sandboxes/podman/info-*"))) == 1


def own_settings(folder, text):
    path = folder / "containers.conf"
    if "CONTAINERS_CONF" in os.environ:
        shutil.copy(os.environ["CONTAINERS_CONF"], path)
    with path.open("a") as file:
        file.write(text)
    return path


def own_engine_setting(folder, line):
    path = own_settings(folder, "")
    before, _, after = path.read_text().partition("[engine]\n")
    path.write_text(f"{before}[engine]\n{line}\n{after}")
    return path


async def test_the_users_detach_keys_pass_through_stdio(tmp_path, monkeypatch):
    monkeypatch.setenv("CONTAINERS_CONF", str(own_engine_setting(tmp_path, 'detach_keys = "x"')))
    use_stdio(monkeypatch)
    async with running(one_service()) as sample:
        await sample.box.write_file("/x", "x")
        assert await sample.out("cat /x") == "x"


@local
async def test_the_users_settings_apply_but_carry_nothing_in(tmp_path, monkeypatch):
    text = (
        f'[containers]\nenv = ["LEAK=1"]\nenv_host = true\nvolumes = ["{tmp_path}:/leak"]\n'
        'default_capabilities = ["SYS_ADMIN"]\ndefault_sysctls = ["net.core.somaxconn=321"]\n'
    )
    settings = own_settings(tmp_path, text)
    before = settings.read_text()
    monkeypatch.setenv("CONTAINERS_CONF", str(settings))
    async with running(one_service()) as sample:
        assert set(await sample.environment()) == {"HOME", "HOSTNAME", "PATH"}
        assert await sample.fails("ls /leak")
        assert await sample.out("awk '/CapEff/ {print $2}' /proc/1/status") == "00000000a80425fb"
        assert await sample.out("cat /proc/sys/net/core/somaxconn") == "321"
    assert settings.read_text() == before


@local
@rootful
@pytest.mark.parametrize("ulimits", [{}, {"nproc": 9000}], ids=["default", "asked for"])
def test_a_host_with_fewer_pids_than_the_account_may_have_processes(tmp_path, ulimits):
    """Podman lowers its own limit to `pid_max`, which is larger in the tests' pid namespace."""
    (tmp_path / "pid_max").write_text("8192\n")
    (tmp_path / "Dockerfile").write_text(f"FROM {support.BUSYBOX}\nRUN touch /built\n")
    service = {
        "build": {"context": str(tmp_path), "network": "none", "no_cache": True},
        "command": "sleep 1d",
        "network_mode": "none",
        "ulimits": ulimits,
    }
    program = f"""
from dash_sandboxes import SyncSandbox
with SyncSandbox({{"services": {{"default": {service!r}}}}}) as box:
    print(box.exec("ls /built; ulimit -Hu").stdout)
"""
    covered = f'mount --bind {tmp_path}/pid_max /proc/sys/kernel/pid_max && exec "$@"'
    support.require_isolated()
    done = support.run(
        *("unshare", "--mount", "sh", "-c", covered, "sh", sys.executable, "-c", program),
        env={"DASH_SANDBOXES_STRICT": "1"},
    )
    assert done.stdout.split() == ["/built", "8192"]


@local
@rootful
def test_lists_that_the_user_appends_to_are_replaced_all_the_same(busybox_image):
    program = f"""
from dash_sandboxes import SyncSandbox
with SyncSandbox("{busybox_image}") as box:
    print(box.exec("echo $LEAK; ls -d /leak; grep CapBnd /proc/1/status").stdout)
"""
    with open_host("rootful-5", busybox_image) as podman5:
        with (podman5.folder / "containers.conf").open("a") as file:
            file.write(
                '[containers]\nenv = ["LEAK=1", {append = true}]\n'
                'volumes = ["/usr:/leak:ro", {append = true}]\n'
                'default_capabilities = ["SYS_ADMIN", {append = true}]\n'
            )
        shown = podman5.run(sys.executable, "-c", program).stdout
    assert shown.split() == ["CapBnd:", "00000000a80425fb"]


@local
async def test_under_selinux_a_cache_that_takes_no_label_is_not_relabelled(monkeypatch, commands):
    confined = dataclasses.replace(await call(host.probe()), selinux=True)
    real = guest.mount_flag
    monkeypatch.setattr(guest, "mount_flag", lambda _: real(confined))
    for mount, words in [
        (("xfs", ["rw", "seclabel"]), "relabel=shared"),
        (("nfs4", ["rw"]), "--mount=type=image"),
    ]:
        monkeypatch.setattr(mounts, "file_system", lambda _, mount=mount: mount)
        mounts.takes_labels.cache_clear()
        asks = one_service(mounts=(Mount(type="bind", source="/a", target="/a", options=("z",)),))
        assert (mounts.without_futile_labels(asks) == asks) == (mount[0] == "xfs")
        async with running(one_service()) as sample:
            assert await sample.out("echo ran") == "ran"
        assert words in [line for line in commands() if "run --detach" in line][-1]
    mounts.takes_labels.cache_clear()


@local
@rootful
async def test_limits_are_read_back_from_the_container(monkeypatch, caplog):
    project = one_service(limits=Limits(memory=2**26, pids=50, cpus=0.5, cpuset="0"))
    monkeypatch.setenv("DASH_SANDBOXES_STRICT", "1")
    async with running(project):
        pass
    monkeypatch.setattr(limits, "cgroup_flags", lambda *_: ["--pids-limit=50"])
    with pytest.raises(UnsupportedError, match="`mem_limit` is not enforced: it was accepted"):
        async with running(project):
            pass
    monkeypatch.delenv("DASH_SANDBOXES_STRICT")
    async with running(project):
        assert [message.split()[0] for message in caplog.messages] == ["`mem_limit`", "`cpus`"]


@pytest.mark.parametrize(
    ("cgroup", "missing"),
    [("/user.slice/libpod-1f.scope/container", ["cpus"]), ("/job_1", ["memory", "cpus"])],
)
def test_limits_under_cgroups_version_2(tmp_path, cgroup, missing):
    scope = tmp_path / "user.slice/libpod-1f.scope"
    for folder in (scope / "container", tmp_path / "job_1"):
        folder.mkdir(parents=True)
    (scope / "memory.max").write_text("67108864\n")
    (scope / "cpu.max").write_text("max 100000\n")
    asked = {"memory": 2**26, "cpus": 1.0}
    assert limits_in_force.not_in_cgroup(f"0::{cgroup}\n", "1f", asked, tmp_path) == missing


def described(version="5.2.0", *, rootless=True, **facts):
    """Hosts that cannot be staged here, from what `podman info` says on them."""
    defaults = {
        "arch": "arm64",
        "serviceIsRemote": True,
        "security": {"rootless": rootless, "selinuxEnabled": True},
        "ociRuntime": {"name": "crun"},
        "cgroupVersion": "v2",
        "cgroupManager": "systemd",
        "cgroupControllers": ["memory", "pids"],
        "networkBackend": "netavark",
    }
    return host.describe({"host": defaults | facts, "version": {"Version": version}})


@pytest.mark.parametrize(
    ("facts", "flags", "words"),
    [
        (
            {},
            ["--memory=1000000000", "--pids-limit=-1"],
            ["cpu cgroup controller here. Ask for `Delegate"],
        ),
        ({"cgroupManager": "cgroupfs"}, [], ["enable-linger"] * 2),
        ({"cgroupVersion": "v1"}, [], ["version 2"] * 2),
        (
            {"rootless": False, "cgroupControllers": ["cpu", "memory"]},
            ["--memory=1000000000", "--cpus=1.5"],
            [],
        ),
    ],
)
def test_a_limit_that_the_host_ignores_gives_one_warning(caplog, monkeypatch, facts, flags, words):
    asked = Limits(memory=10**9, cpus=1.5)
    for _ in range(2):
        assert limits.cgroup_flags(asked, described(**facts)) == flags
    assert len(caplog.messages) == len(words)
    assert all(word in message for word, message in zip(words, caplog.messages, strict=True))
    if words:
        monkeypatch.setenv("DASH_SANDBOXES_STRICT", "1")
        with pytest.raises(UnsupportedError, match="is not enforced"):
            limits.cgroup_flags(asked, described(**facts))


def test_an_old_podman_is_refused():
    with pytest.raises(EngineError, match=r"(?s)3\.4\.4 is too old.*Ubuntu 22.04.*conda-forge"):
        described("3.4.4")


@pytest.mark.parametrize(("version", "isolation"), [("1.4.0", "true"), ("1.10.3", "strict")])
def test_isolation_is_as_strict_as_netavark_allows(version, isolation):
    found = described(networkBackendInfo={"version": f"netavark {version}"})
    assert networks.create_flags("default", Network(), found) == [f"--opt=isolate={isolation}"]


@pytest.mark.parametrize("facts", [{"networkBackend": "cni"}, {"networkBackendInfo": {"dns": {}}}])
def test_services_that_could_not_find_each_other_are_refused(facts):
    project = compose("""
        services: {default: {image: a}, other: {image: b}}
        networks: {default: {internal: true}}
    """)
    with pytest.raises(UnsupportedError, match="aardvark-dns"):
        networks.check_name_lookup(project, described(**facts))


TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from dash_sandboxes import PodmanConfig
from tests.support import scripted_model

@task
def traced():
    config = PodmanConfig(image="{image}", env={{"KEY": "hunter2hunter2"}})
    samples = [Sample(input="x")]
    return Task(samples, sandbox=("podman", config), model=scripted_model("ok"))
"""


def test_commands_appear_in_inspects_trace_without_values(tmp_path, busybox_image):
    (tmp_path / "traced.py").write_text(TASK.format(image=busybox_image))
    support.run_eval(tmp_path / "traced.py", env={"INSPECT_TRACE_FILE": tmp_path / "trace.log"})
    (trace,) = tmp_path.glob("trace.log*")
    dump = support.run_inspect("trace", "dump", trace).stdout
    records = [each for each in json.loads(dump) if each.get("action") == "Podman"]
    for words in ("run --detach", "rm --force"):
        assert {each["event"] for each in records if words in each["detail"]} == {"enter", "exit"}
    assert not any("exec " in each["detail"] for each in records)  # its guest came with `run`
    assert "hunter2" not in dump


LIMIT = """
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from dash_sandboxes._core.limit import Limit
from tests.support import scripted_model

real = Limit.take
async def take(self, *args):
    print("limit", self.limit)
    await real(self, *args)
Limit.take = take
task = Task([Sample(input="x")], sandbox=("podman", config), model=scripted_model("ok"))
eval(task, display="none")
"""


@pytest.mark.slow
@local
@rootful
@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="the server must have fewer CPUs")
def test_a_small_server_sets_the_default_number_of_sandboxes(busybox_image):
    config = f"PodmanConfig(image={busybox_image!r}, memory='64m')"
    program = f"from dash_sandboxes import PodmanConfig\nconfig = {config}{LIMIT}"
    ours = os.sched_getaffinity(0)
    with contextlib.ExitStack() as stack:
        os.sched_setaffinity(0, [min(ours)])  # the server inherits it
        try:
            client = stack.enter_context(open_host("remote-4", busybox_image))
        finally:
            os.sched_setaffinity(0, ours)
        done = client.run(sys.executable, "-c", program, env={"DASH_SANDBOXES_STRICT": "1"})
    assert "limit 2\n" in done.stdout
