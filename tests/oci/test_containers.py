"""What only the `oci` engine does itself, where Podman would."""

import json
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from dash_sandboxes import (
    EngineError,
    ImageError,
    OciConfig,
    SandboxLostError,
    StartupError,
    SyncSandbox,
    UnsupportedError,
)
from dash_sandboxes._engines.oci.container import _signal_number
from dash_sandboxes._engines.oci.filters import CompiledFilters
from dash_sandboxes._loading.resolve import Resolved
from dash_sandboxes._model.project import Limits, Mount, Secret
from tests import support
from tests.networks.helpers import output
from tests.podman.support import limited, one_service

pytestmark = pytest.mark.usefixtures("no_leftovers")


def sandbox(**fields):
    return SyncSandbox(Resolved(OciConfig(), one_service(**fields)))


def container_of(box):
    return box._session._container


def test_a_life_runs_no_podman(caplog):
    sandbox().__enter__().stop()
    caplog.set_level(1, "dash_sandboxes.trace")
    with sandbox() as box, box.fork() as fork:
        assert output(fork, "id -un", user="agent") == "agent"
    started = [each.detail.split() for each in caplog.records if each.event == "enter"]
    assert [words[:3] for words in started] == [["env", "LC_ALL=C", "du"]] * 2  # for the records


@limited
def test_a_first_process_that_is_killed_is_blamed_on_memory_only_with_evidence():
    hog = "until [ -e /go ]; do sleep 0.05; done; exec dd if=/dev/zero of=/dev/null bs=96M count=1"
    fields = {"command": ("sh", "-c", hog), "limits": Limits(memory=32 << 20, memory_swap=32 << 20)}
    with sandbox(**fields) as box:
        assert output(
            box, "cat /sys/fs/cgroup/memory.max || cat /sys/fs/cgroup/*/memory.limit_in_bytes"
        ) == str(32 << 20)
        for _ in range(2):  # the call that was running, and the next
            with pytest.raises(SandboxLostError) as caught:
                box.exec(">/go; sleep 600")
        assert "out of memory (limit 32 MiB)" in str(caught.value)
    with sandbox(**fields) as box:
        assert box.exec("dd if=/dev/zero of=/dev/null bs=96M count=1").returncode == 137
        os.kill(container_of(box).pid, signal.SIGKILL)
        with pytest.raises(EngineError, match="killed on the host"):
            box.exec("sleep 600")


def test_a_service_restarts_on_its_own_files():
    script = "echo ran >>/runs; [ $(wc -l </runs) -ge 3 ] && exec sleep 1d; exit 1"
    with sandbox(command=("sh", "-c", script), restart="on-failure") as box:
        support.wait_until(lambda: box.read_file("/runs") == "ran\n" * 3)


def test_a_restart_fills_no_volume_again_and_finds_a_lender_that_has_restarted(tmp_path):
    usual = {"image": support.BUSYBOX, "network_mode": "none", "restart": "always"}
    until_told = "echo >>/starts; until rm /go 2>/dev/null; do sleep .02; done"
    usual |= {"command": ["sh", "-c", until_told]}
    default = usual | {"ipc": "service:db", "volumes": ["/home"]}
    file = tmp_path / "compose.yaml"
    file.write_text(json.dumps({"services": {"default": default, "db": usual}}))
    with SyncSandbox(OciConfig(file=file)) as box:
        output(box, "rm -r /home/*")
        for each in (box.service("db"), box):
            container = each._session._container
            before = container.pid
            Path(f"/proc/{before}/root/go").touch()
            support.wait_until(lambda c=container, old=before: c.pid != old)
        pids = [each._session._container.pid for each in (box.service("db"), box)]
        assert len({Path(f"/proc/{pid}/ns/ipc").readlink() for pid in pids}) == 1
        assert not list(Path(f"/proc/{pids[1]}/root/home").iterdir())


def test_a_restart_that_fails_by_our_fault_gets_no_score():
    command = ("sh", "-c", "until [ -e /go ]; do sleep .02; done")
    with sandbox(command=command, restart="always") as box:
        container = container_of(box)
        (container.folder / "launch.json").unlink()
        (container.folder / "launch.json").mkdir()  # as a full disk would refuse it
        Path(f"/proc/{container.pid}/root/go").touch()
        support.wait_until(lambda: container._restart_fault)
        with pytest.raises(EngineError, match="could not restart"):
            box.exec("true")


def test_a_fork_has_the_secrets_as_they_were_edited():
    with sandbox(secrets=(Secret(name="settings", target="/settings", content="old"),)) as box:
        output(box, "echo new >/settings")
        with box.fork() as fork:
            assert output(fork, "cat /settings") == "new"


@pytest.mark.parametrize(("name", "number"), [("", 15), ("9", 9), ("sigint", 2), ("RTMIN+3", 37)])
def test_a_stop_signal_is_read_as_docker_reads_it(name, number):
    assert _signal_number(name) == number


def test_a_copy_follows_no_link_that_takes_a_folders_place(tmp_path):
    (tmp_path / "layer").mkdir()
    (tmp_path / "private").write_text("the host's")
    (tmp_path / "layer/link").symlink_to(tmp_path / "private")
    script = "import sys, pathlib; from dash_sandboxes._engines.copying import bar_links; "
    script += "bar_links(layer := pathlib.Path(sys.argv[1])); (layer / 'link').read_text()"
    argv = ("unshare", "--map-root-user", "--mount", sys.executable, "-c", script)
    assert "Too many levels" in support.run(*argv, tmp_path / "layer", check=False).stderr


def test_a_service_that_prints_without_end_costs_no_disk_and_little_memory():
    with sandbox(command=("yes",)) as box:
        container = container_of(box)
        monitor = psutil.Process(container.pid).parent()
        support.wait_until(
            lambda: psutil.Process(container.pid).io_counters().write_chars > 8 << 20
        )
        assert monitor.memory_info().rss < 100 << 20
        assert sum(each.stat().st_size for each in container.folder.iterdir()) < 1 << 20


def test_when_the_monitor_is_killed_its_sandboxes_fail_and_go_and_new_ones_start():
    with sandbox() as box:
        first = psutil.Process(container_of(box).pid)
        first.parent().kill()
        with pytest.raises(EngineError, match="has gone"):
            support.wait_until(lambda: not box.exec("true").success)
        with sandbox() as later:
            assert later.exec("true").success
    support.wait_until(lambda: not first.is_running() or first.status() == "zombie")


def test_a_folder_of_any_depth_is_removed():
    with sandbox() as box:
        output(
            box,
            "cd /tmp; p=$(seq -s/ 200); for n in $(seq 12); do mkdir -p $p; cd -P $p; done; true",
        )


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can stage it")
def test_a_bind_sees_what_the_host_has_mounted_since_the_first_sandbox(tmp_path):
    sandbox().__enter__().stop()
    support.run("mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", tmp_path)
    try:
        (tmp_path / "file").write_text("mounted")
        mount = Mount(type="bind", source=str(tmp_path), target="/data", read_only=True)
        with sandbox(mounts=(mount,)) as box:
            assert box.read_file("/data/file") == "mounted"
    finally:
        support.run("umount", tmp_path)


def test_a_seccomp_profile_in_dockers_format_keeps_its_conditions(tmp_path):
    def refusal(name, **conditions):
        return {"names": [name, f"{name}at"], "action": "SCMP_ACT_ERRNO", **conditions}

    rules = [
        refusal("symlink"),
        refusal("link", includes={"caps": ["CAP_SYS_ADMIN"]}),
        refusal("mknod", excludes={"caps": ["CAP_CHOWN"]}),
    ]
    profile = tmp_path / "profile.json"
    profile.write_text(json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules}))
    with sandbox(security_opt=(f"seccomp={profile}",)) as box:
        assert not box.exec("ln -s a /tmp/b").success
        output(box, ">/tmp/a; ln /tmp/a /tmp/c; mkfifo /tmp/d")


def test_each_sandbox_has_the_filter_for_its_own_capabilities():
    """From its second start on, crun is given the filter that it compiled for the first."""
    for cap_add in ((), ("SYS_ADMIN",), (), ("SYS_ADMIN",)):
        with sandbox(cap_add=cap_add) as box:
            assert "Seccomp:\t2" in box.read_file("/proc/self/status")
            assert box.exec("unshare --user true").success == bool(cap_add)


def test_a_service_with_annotations_is_not_given_a_filter_compiled_without_them(tmp_path):
    def launch(annotations):
        config = {"linux": {"seccomp": {}}, "annotations": annotations}
        return SimpleNamespace(runtime=["crun"], runtime_root=tmp_path, config=config)

    (tmp_path / "id").mkdir()
    (tmp_path / "id/seccomp.bpf").write_bytes(b"compiled")
    filters = CompiledFilters()
    filters.learn_from(Path("id"), launch({}))
    assert list(filters.annotations_for(launch({}))) == ["run.oci.seccomp_bpf_data"]
    own = {"run.oci.seccomp_fail_unknown_syscall": "1"}
    assert filters.annotations_for(launch(own)) == own


def test_a_snapshot_starts_on_both_engines_and_cannot_be_deleted_under_a_sandbox():
    with sandbox() as box:
        support.require_own_namespaces(box)
        output(box, "rm /bin/vi; rm -r /var; mkdir /var; echo new >/var/only; chown 7:8 /var/only")
        saved = box.snapshot()
    assert saved in SyncSandbox.list_snapshots()
    for config in (saved, OciConfig(image=saved.image)):
        with SyncSandbox(config) as later:
            assert output(later, "stat -c '%n %u:%g' /var/* /bin/vi; true") == "/var/only 7:8"
            with pytest.raises(ImageError, match="is in use"):
                SyncSandbox.delete_snapshot(saved)
    SyncSandbox.delete_snapshot(saved)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"user": "nobody-here"}, "no such user"),
        ({"command": ("no-such-program",)}, "(?s)no-such-program.*`command`"),
        ({"working_dir": "/etc/passwd/below"}, "cannot make the working directory"),
    ],
)
def test_a_start_that_fails_says_why(fields, words):
    with pytest.raises(StartupError, match=words):
        sandbox(**fields).start()


def test_a_runtime_that_is_missing_is_named():
    with pytest.raises(UnsupportedError, match="crun-next is not installed"):
        SyncSandbox(OciConfig(image=support.BUSYBOX, runtime=Path("crun-next"))).start()
