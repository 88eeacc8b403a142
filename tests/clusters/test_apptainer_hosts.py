"""Apptainer on hosts unlike this one: other file systems, missing namespaces, limits and GPUs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from dash_sandboxes import ApptainerConfig, Sandbox, SyncSandbox, UnsupportedError
from dash_sandboxes._engines.apptainer import (
    as_root,
    checks,
    commands,
    conversion,
    file_systems,
    gpus,
    namespace,
    removal,
    switches,
    users,
)
from dash_sandboxes._engines.host_processes import is_running
from dash_sandboxes._engines.shelves import lone_claim
from dash_sandboxes._runtime.logs import warn_once
from dash_sandboxes._runtime.loop import call_sync
from tests import support
from tests.clusters.helpers import doctor, from_compose, path_without, script

pytestmark = pytest.mark.usefixtures("nothing_left")

# The root of an instance, as /proc/PID/mounts gives it.
FUSE = "fuse-overlayfs / fuse.fuse-overlayfs rw,nodev,noatime,user_id=0,group_id=0 0 0\n"
KERNEL = "overlay / overlay rw,nodev,relatime,lowerdir=/session/rootfs,xino=on 0 0\n"
NO_LAYER = "tmpfs / tmpfs ro,nosuid,nodev,relatime,size=65536k 0 0\n"


@pytest.fixture(autouse=True)
def no_warning_was_given():
    warn_once.cache_clear()


@pytest.fixture
def mount(monkeypatch):
    """Has the mount table say that a folder is on some other file system."""
    table = psutil.disk_partitions(all=True)
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: table)

    def add(folder, kind, options="rw"):
        table.append(table[0]._replace(mountpoint=str(folder), fstype=kind, opts=options))

    return add


@pytest.fixture
def sysctl(monkeypatch, tmp_path):
    monkeypatch.setattr("dash_sandboxes._engines.sysctls.FOLDER", tmp_path / "sys")

    def write(name, value):
        (file := tmp_path.joinpath("sys", *name.split("."))).parent.mkdir(parents=True)
        file.write_text(f"{value}\n")

    return write


def test_doctor_makes_every_check():
    code, found = doctor("apptainer")
    assert code == 0
    assert tuple(check["name"] for check in found) == checks.NAMES
    assert {check["name"] for check in found if check["status"] != "ok"} <= {"Disk", "Limits"}


@pytest.mark.parametrize(
    ("kind", "fits_below", "fits_above"),
    [
        ("ext4", True, True),
        ("xfs", True, True),
        ("nfs", True, False),
        ("nfs4", True, False),
        ("gpfs", False, False),
        ("panfs", False, False),
        ("lustre", False, False),
        ("ecryptfs", False, False),
        ("fuse.sshfs", False, True),
    ],
)
def test_the_file_systems_that_apptainer_bars_are_barred(
    mount, tmp_path, kind, fits_below, fits_above
):
    mount(tmp_path / "site", kind)
    mount(local := tmp_path / "local", "ext4")
    (linked := tmp_path / "link").symlink_to(tmp_path / "site" / "folder")
    assert (file_systems.why_fuse(linked, local) is None) == fits_below
    assert (file_systems.why_fuse(local, linked) is None) == fits_above


@pytest.mark.parametrize("root", [KERNEL, NO_LAYER, FUSE + KERNEL, ""])
def test_on_such_a_file_system_only_fuse_will_do(root):
    file_systems.require_fuse(NO_LAYER + FUSE + "proc /proc proc rw 0 0\n", "on gpfs")
    with pytest.raises(UnsupportedError, match=r"(?s)on gpfs.*1\.3\.6"):
        file_systems.require_fuse(root, "on gpfs")


@pytest.mark.parametrize("variable", ["XDG_CACHE_HOME", "APPTAINER_TMPDIR"])
def test_no_sample_runs_on_the_kernels_overlay_over_gpfs(mount, tmp_path, monkeypatch, variable):
    """Apptainer sees the true file system, so it does what 1.3.5 does on GPFS."""
    monkeypatch.setenv(variable, str(tmp_path))
    mount(tmp_path, "gpfs")
    found = {check.name: check for check in call_sync(checks.run_checks())}
    assert (found["File systems"].status, found["Sandbox"].status) == ("warn", "fail")
    assert "is on gpfs" in found["Sandbox"].detail
    assert found["Sandbox"].fix == file_systems.REMEDY


async def test_a_read_only_bind_covers_the_mounts_below_it(busybox):
    folder = support.require_isolated()
    assert (folder / "small-disk").is_mount()
    # A volume is only a folder of the layer here, so it covers nothing.
    async with from_compose(busybox, volumes=[f"{folder}:/data:ro", "/data/small-disk"]) as box:
        assert "Read-only" in (await box.exec("touch /data/small-disk/new")).stderr


def test_a_layer_on_a_network_file_system_has_no_other_users(mount, tmp_path):
    assert users.lack(tmp_path) is None
    mount(tmp_path, "lustre")
    assert "is on lustre, so chown" in users.lack(tmp_path).problem


def test_strict_mode_refuses_an_account_without_subordinate_ids(busybox, monkeypatch):
    monkeypatch.setattr(users, "has_other_users", lambda: False)
    monkeypatch.setenv("DASH_SANDBOXES_STRICT", "1")
    with pytest.raises(UnsupportedError, match=r"chown.*/etc/subuid"):
        SyncSandbox(ApptainerConfig(image=busybox)).start()


def test_an_image_for_a_shared_cache_is_built_with_local_scratch(
    busybox, mount, tmp_path, monkeypatch
):
    cache, local, programs = (tmp_path / name for name in ("cache", "local", "bin"))
    local.mkdir()
    programs.mkdir()
    noting = f'echo "$APPTAINER_TMPDIR" >{tmp_path}/used; exec {commands.program()} "$@"'
    script(programs / "apptainer", noting)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    monkeypatch.setenv("APPTAINER_TMPDIR", str(local))
    assert conversion._place_for_scratch(cache) == cache
    mount(cache, "nfs4")
    monkeypatch.setattr(conversion, "_ROOM_FOR_AN_IMAGE", 1 << 60)
    assert conversion._place_for_scratch(cache) == cache
    monkeypatch.setattr(conversion, "_ROOM_FOR_AN_IMAGE", 1 << 20)
    source = conversion.Source(name="busybox", kind="uri", address=busybox)
    assert call_sync(conversion.convert(source, lone_claim())).has_folder("/home/agent")
    assert Path((tmp_path / "used").read_text()).parent == local
    assert list(local.iterdir()) == []

    mount(local, "xfs", "rw,noexec")  # Apptainer refuses to build there
    assert conversion._place_for_scratch(cache) == cache


def test_stopping_an_instance_ends_its_monitors_other_children():
    """That is where fuse-overlayfs runs, which this account has no /dev/fuse for."""
    argv = ["sh", "-c", "sleep 1d & sleep 2d & wait", "Apptainer instance: me [staged]"]
    with subprocess.Popen(argv) as monitor:
        support.wait_until(lambda: len(psutil.Process(monitor.pid).children()) == 2)
        init, helper = psutil.Process(monitor.pid).children()
        call_sync(removal.stop("staged", init))
    survived = is_running(helper)
    if survived:
        helper.kill()
    assert not survived


def without(kind):
    """A user namespace has limits of its own, so the host's stay as they are."""
    switch_off = f'echo 0 >/proc/sys/user/max_{kind}_namespaces && exec "$@"'
    return "unshare", "--map-root-user", "sh", "-c", switch_off, "sh"


@pytest.mark.parametrize(("kind", "way_round"), [("net", True), ("pid", False)])
def test_doctor_and_the_error_name_a_namespace_that_is_switched_off(kind, way_round):
    code, found = doctor("apptainer", *without(kind))
    fixes = {check["name"]: check["fix"] for check in found if check["status"] == "fail"}
    assert (code, list(fixes)) == (1, ["Namespaces", "Sandbox"])
    for fix in fixes.values():
        assert f"user.max_{kind}_namespaces" in fix
        assert ('network="host"' in fix) == way_round


@pytest.mark.slow
def test_the_hosts_network_needs_no_network_namespace(tmp_path):
    (tmp_path / "etc").mkdir()
    program = f"""
from dash_sandboxes import ApptainerConfig, SyncSandbox
with SyncSandbox(ApptainerConfig(image={str(tmp_path)!r}, network="host")) as box:
    print(box.read_file("/proc/1/comm"))
"""
    as_ourselves = ("unshare", f"--map-user={os.getuid()}", f"--map-group={os.getgid()}")
    env = {"PATH": path_without(tmp_path / "bin", "newuidmap")}  # no other id is mapped in there
    run = (*without("net"), *as_ourselves, sys.executable, "-c")
    assert support.run(*run, program, env=env).stdout.strip() == "appinit"
    offline = support.run(*run, program.replace('"host"', '"none"'), env=env, check=False)
    assert 'Or set network="host"' in offline.stderr


def test_apparmors_restriction_is_named_only_where_it_is_on(sysctl):
    said = "ERROR  : Could not write info to setgroups: Permission denied"
    assert (switches.remedy_after(said), checks._namespaces().status) == (None, "ok")
    sysctl(switches.APPARMOR, 1)
    assert ".deb" in switches.remedy_after(said)
    assert switches.remedy_after("no space left on device") is None
    assert (checks._namespaces().status, checks._namespaces().fix) == (
        "warn",
        switches.APPARMOR_REMEDY,
    )


def test_other_users_files_are_made_and_deleted_where_only_apptainer_has_a_namespace(
    busybox, tmp_path, monkeypatch
):
    refusal = ["sh", "-c", f"echo not permitted here >&2; exit {namespace.FAILED}"]
    for module in (commands, as_root):
        monkeypatch.setattr(module, "as_namespace_root", lambda *_: refusal)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("APPTAINER_TMPDIR", str(scratch))
    unseen = shutil.copy(busybox.partition(":")[2], tmp_path / "image.tar")
    with SyncSandbox(ApptainerConfig(image=f"docker-archive:{unseen}", user="agent")) as box:
        assert box.exec("mkdir -p ~/a/b && touch ~/a/b/c && chmod 0 ~/a").success
    assert list(scratch.iterdir()) == []


def test_inherited_limits_are_named_by_doctor_and_at_the_start(busybox):
    limited = ("prlimit", "--cpu=900", f"--fsize={1 << 30}")
    code, found = doctor("apptainer", *limited)
    found = {check["name"]: check for check in found}
    assert (code, found["ulimit"]["status"], found["Sandbox"]["status"]) == (0, "warn", "ok")
    program = f"""
from dash_sandboxes import ApptainerConfig, SyncSandbox
with SyncSandbox(ApptainerConfig(image={busybox!r})) as box:
    assert box.exec("ulimit -t").stdout == "900\\n"
"""
    for said in (
        found["ulimit"]["detail"],
        support.run(*limited, sys.executable, "-c", program).stderr,
    ):
        assert "900 s of CPU time (ulimit -t), 1,024 MiB of file size" in said


@pytest.fixture
def any_driver(monkeypatch):
    monkeypatch.setattr(gpus, "require_driver", lambda: None)


async def test_a_tasks_library_path_keeps_the_drivers_folder(busybox, any_driver, caplog):
    async with from_compose(busybox, gpus="all", environment={"LD_LIBRARY_PATH": "/opt"}) as box:
        assert (await box.exec("echo $LD_LIBRARY_PATH")).stdout == "/opt:/.singularity.d/libs\n"
    assert "will not find the GPU's driver" in caplog.text  # BusyBox has no ldconfig


@pytest.mark.slow
async def test_the_driver_is_found_whatever_a_command_makes_of_the_library_path(
    debian, any_driver, tmp_path, caplog
):
    """A library that `ls` needs stands in for libcuda, in the place where --nv puts that."""
    name = "libselinux.so.1"
    async with Sandbox(ApptainerConfig(image=debian)) as plain:
        (tmp_path / name).write_bytes((await plain.exec(f"cat /usr/lib/*/{name}")).stdout_bytes)
    driver = f"{tmp_path / name}:{commands.LIBRARIES}/{name}:ro"
    async with from_compose(debian, gpus="all", volumes=[driver]) as box:
        assert (await box.exec(f"rm /usr/lib/*/{name}")).success
        assert (await box.exec(["ls", "/"], env={"LD_LIBRARY_PATH": "/opt"})).success
        assert (await box.exec("ldconfig && env -i ls /")).success
    assert "driver" not in caplog.text
