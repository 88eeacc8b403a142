"""`doctor` on hosts that work and on hosts that do not."""

import dataclasses
import json
import os
import pwd
import shutil
from pathlib import Path

import pytest

from dash_sandboxes._cli import trials
from dash_sandboxes._engines import engine_module
from dash_sandboxes._engines.podman import account_checks, checks, networks, obstacles
from dash_sandboxes._engines.podman.client import login
from dash_sandboxes._engines.podman.host import describe
from tests import support
from tests.cli.helpers import COMMAND, cli
from tests.hosts.hosts import open_host


def by_name(done):
    report = json.loads(done.stdout)
    assert list(report) == ["format_version", "provider", "ok", "checks"]
    assert (report["format_version"], report["ok"]) == (1, done.returncode == 0)
    for check in report["checks"]:
        assert list(check) == ["name", "status", "detail", "fix"]
        assert check["status"] == "ok" or check["fix"], check
    return {check["name"]: check for check in report["checks"]}


def statuses(done):
    return {name: check["status"] for name, check in by_name(done).items()}


def test_a_working_host_is_proved_with_real_traffic(busybox_image, no_leftovers):
    found = statuses(cli("doctor", "--json"))
    assert list(found) == [*checks.NAMES, *trials.NAMES]
    assert list(found.items())[-3:] == [
        ("network", "ok"),
        ("name lookup", "ok"),
        ("isolation", "ok"),
    ]
    assert found["sandbox"] == found["default network"] == "ok"
    assert "doctor" not in support.podman("images").stdout


@pytest.mark.parametrize(
    "image", [support.BUSYBOX, pytest.param(support.DEBIAN, marks=pytest.mark.slow)]
)
async def test_the_trial_notices_samples_that_can_reach_each_other(
    image, private_network, monkeypatch
):
    monkeypatch.setattr(networks, "create_flags", lambda *_: [])
    found = {check.name: check.status async for check in trials.run_trials(image, limits=False)}
    assert found == dict(zip(trials.NAMES, ("ok", "skip", "ok", "ok", "fail"), strict=True))


def test_an_image_with_no_tools_still_proves_the_sandbox(scratch_image):
    printed = cli("doctor", "--image", scratch_image).stdout
    assert f"ok    sandbox          ran {scratch_image}" in printed
    for name in ("network", "name lookup", "isolation"):
        assert f"skip  {name}" in printed
    assert "Fix: Run `dash-sandboxes doctor --image busybox`" in printed


def test_an_image_that_cannot_be_had_fails(private_network):
    assert (
        statuses(cli("doctor", "--json", "--image=localhost/none", check=False))["sandbox"]
        == "fail"
    )


def test_a_file_that_cannot_be_written_fails_the_trial(busybox_image, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {busybox_image}\nWORKDIR /proc\n")
    support.podman("build", "--network=none", "--tag=localhost/unwritable", str(tmp_path))
    done = cli("doctor", "--json", "--image=localhost/unwritable", check=False)
    support.podman("rmi", "localhost/unwritable")
    assert statuses(done)["sandbox"] == "fail"


def test_without_podman():
    done = cli("doctor", "--json", env={"PATH": "/nonexistent"}, check=False)
    check, *others = by_name(done).values()
    assert [each["name"] for each in others] == [*checks.NAMES[1:], *trials.NAMES]
    assert {each["status"] for each in others} == {"skip"}
    assert (check["status"], check["detail"]) == (
        "fail",
        "Podman is not installed, or not on PATH.",
    )


def test_a_service_that_is_down(private_network, tmp_path):
    done = cli("doctor", "--json", env={"CONTAINER_HOST": f"unix://{tmp_path}/s"}, check=False)
    assert "Start the service that CONTAINER_HOST" in by_name(done)["podman"]["fix"]


def test_rootless_says_what_this_account_cannot_do(busybox_image):
    with open_host("rootless-4", busybox_image) as host:
        found = by_name(host.run(*COMMAND, "doctor", "--json", check=False))
        can_tunnel = host.run("test", "-w", "/dev/net/tun", check=False).returncode == 0
        assert host.leftovers() == set()
    assert found["sandbox"]["status"] == found["subordinate ids"]["status"] == "ok"
    for name in ("default network", "network"):
        assert found[name]["status"] == ("ok" if can_tunnel else "fail")
    assert can_tunnel or "/dev/net/tun" in found["network tools"]["detail"]
    assert (found["cgroups"]["status"] == "ok") <= (found["memory limit"]["status"] == "ok")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can take an account's ids away")
def test_an_account_with_no_subordinate_ids_and_no_image(private_network):
    hide = 'mount --bind /dev/null /etc/subuid; mount --bind /dev/null /etc/subgid; exec "$@"'
    with open_host("rootless-4") as host:
        doctor = host.command(*COMMAND, "doctor", "--json")
        # Podman keeps the first map that it made, for as long as this process lives.
        pause = host.folder / "run/libpod/tmp/pause.pid"
        if pause.exists():
            os.kill(int(pause.read_text()), 9)
        done = support.run(
            "unshare", "--mount", "sh", "-c", hide, "sh", *doctor, check=False, cwd="/"
        )
    found = by_name(done)
    assert found["subordinate ids"]["status"] == "fail"
    assert "--add-subuids 100000-165535 --add-subgids" in found["subordinate ids"]["fix"]
    assert found["sandbox"]["status"] == "skip"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can stage a rootful Podman")
def test_a_network_that_cannot_start_fails_even_with_no_image_to_try():
    with open_host("rootful-4") as host:
        for program in ("iptables", "nft"):
            (host.folder / "bin" / program).symlink_to("/bin/false")
        done = host.run(*COMMAND, "doctor", "--json", check=False)
        assert (host.leftovers(), host.podman("images", "-q").stdout) == (set(), "")
    found = statuses(done)
    assert [name for name in found if found[name] == "fail"] == ["default network"]
    assert {found[name] for name in trials.NAMES} == {"skip"}


@pytest.mark.parametrize("provider", ["apptainer", "slurm", "bridge"])
def test_the_other_providers_say_what_is_missing(provider):
    env = {"PATH": "/nonexistent"}
    found = statuses(cli("doctor", "--json", "--provider", provider, env=env, check=False))
    first, *others = found.values()
    assert (first, set(others) - {"skip"}) == ("fail", set())
    if provider != "bridge":
        assert list(found) == list(engine_module(provider, "checks").NAMES)


@pytest.fixture(scope="module")
def rootless(private_network):
    """This host's own facts, to be changed into those of hosts that cannot be staged here."""
    host = describe(json.loads(support.podman("info", "--format=json").stdout))
    return dataclasses.replace(host, rootless=True)


def with_facts(host, section, **facts):
    return dataclasses.replace(host, info={**host.info, section: host.info[section] | facts})


@pytest.mark.parametrize(
    ("mount", "status", "words"),
    [
        (("nfs4", ["rw"]), "fail", "is on nfs4"),
        (("lustre", ["rw"]), "fail", "is on lustre"),
        (("ext4", ["rw", "noexec"]), "fail", "noexec"),
    ],
)
def test_a_store_on_the_wrong_file_system(rootless, monkeypatch, mount, status, words):
    monkeypatch.setattr(checks, "file_system", lambda _: mount)
    check = checks.storage(rootless)
    assert (check.status, words in check.detail, "graphroot" in check.fix) == (status, True, True)


def test_the_file_system_is_that_of_the_innermost_mount():
    assert checks.file_system(Path("/proc/self/status"))[0] == "proc"


def test_a_slow_or_full_store(rootless, monkeypatch):
    assert "overlay" in checks.storage(with_facts(rootless, "store", graphDriverName="vfs")).fix
    usage = shutil.disk_usage("/")._replace(free=2**29)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    check = checks.storage(rootless)
    assert (check.status, check.detail.endswith("0.5 GiB free")) == ("warn", True)


@pytest.mark.parametrize(
    ("version", "manager", "controllers", "words"),
    [
        (1, "cgroupfs", (), "unified_cgroup_hierarchy"),
        (2, "cgroupfs", (), "enable-linger"),
        (2, "systemd", ("memory", "pids"), "Delegate=cpu cpuset"),
    ],
)
def test_each_reason_for_missing_limits_has_its_fix(rootless, version, manager, controllers, words):
    facts = {"cgroup_version": version, "cgroup_manager": manager, "controllers": set(controllers)}
    check = checks.cgroups(dataclasses.replace(rootless, **facts))
    assert (check.status, words in check.fix) == ("warn", True)
    assert ("memory" in check.detail) == ("memory" not in controllers)


def test_rootless_networks_need_their_helper(rootless):
    host = with_facts(rootless, "host", rootlessNetworkCmd="pasta", pasta={"executable": ""})
    assert checks.network_tools(host).fix == "Install passt."


def test_a_runtime_folder_that_is_someone_elses(rootless, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", "/nonexistent")
    check = account_checks.runtime_folder(rootless)
    assert (check.status, check.fix) == ("warn", "Run `unset XDG_RUNTIME_DIR`.")


@pytest.mark.parametrize(
    ("bus", "lingers", "status", "words"),
    [
        ("unix:path=/a/bus", False, "warn", "When you log out"),
        ("unix:path=/a/bus", True, "ok", "lingers"),
        (login.NO_BUS, False, "warn", "two jobs"),
    ],
)
def test_a_session_that_may_end(rootless, monkeypatch, tmp_path, bus, lingers, status, words):
    monkeypatch.setattr(login, "runs_systemd", lambda: True)
    monkeypatch.setattr(login, "mended", lambda _: {login.BUS: bus})
    monkeypatch.setattr(account_checks, "LINGERING", tmp_path)
    if lingers:
        (tmp_path / pwd.getpwuid(os.geteuid()).pw_name).touch()
    check = account_checks.session(rootless)
    assert (check.status, words in check.detail) == (status, True)


@pytest.mark.parametrize(
    ("mode", "label", "status"),
    [
        ("1", "unconfined_u:object_r:container_ro_file_t:s0", "ok"),
        ("1", "unconfined_u:object_r:user_tmp_t:s0", "fail"),
        ("1", None, "skip"),
        ("0", "unconfined_u:object_r:user_tmp_t:s0", "ok"),
    ],
)
def test_a_moved_store_needs_its_selinux_label(
    rootless, monkeypatch, tmp_path, mode, label, status
):
    (tmp_path / "enforce").write_text(mode)
    monkeypatch.setattr(account_checks, "SELINUX_MODE", tmp_path / "enforce")
    monkeypatch.setattr(account_checks, "label_of", lambda _: label)
    monkeypatch.setattr(checks, "file_system", lambda _: ("nfs4", []))
    host = dataclasses.replace(rootless, selinux=True)
    check = account_checks.selinux(host)
    assert (check.status, "semanage" in (check.fix or "")) == (status, status != "ok")
    assert "semanage" in checks.storage(host).fix


def test_keep_id_is_noticed(rootless, monkeypatch, tmp_path):
    assert "keep-id" not in account_checks.user_mapping(rootless).detail
    (tmp_path / "a.conf").write_text('[containers]\nuserns = "keep-id"\n')
    for name, value in [("PODMAN_USERNS", "keep-id"), ("CONTAINERS_CONF", tmp_path / "a.conf")]:
        with monkeypatch.context() as patch:
            patch.setenv(name, str(value))
            assert "keep-id" in account_checks.user_mapping(rootless).detail


@pytest.mark.parametrize(("used", "status"), [(3, "ok"), (195, "warn")])
def test_an_account_that_is_short_of_kernel_keys(rootless, monkeypatch, used, status):
    listing = f"{os.geteuid():5}: {used:5} {used}/{used} {used}/200 900/20000\n"
    monkeypatch.setattr(account_checks, "read_if_there", lambda _: listing)
    assert account_checks.keyring(rootless).status == status


@pytest.mark.parametrize(("memory", "status"), [(1.9, "warn"), (7.7, "ok")])
def test_a_podman_machine_of_the_default_size_is_too_small(rootless, memory, status):
    host = with_facts(rootless, "host", cpus=5, memTotal=int(memory * 2**30))
    check = checks.machine(dataclasses.replace(host, remote=True))
    assert (check.status, "podman machine set" in (check.fix or "")) == (status, status == "warn")


def test_apparmor_keeps_a_podman_with_no_profile_from_user_namespaces(monkeypatch, tmp_path):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    (tmp_path / "podman").write_text(
        "profile podman /usr/bin/podman flags=(unconfined) { userns, }"
    )
    monkeypatch.setattr("dash_sandboxes._engines.sysctls.FOLDER", tmp_path)
    monkeypatch.setattr(obstacles, "PROFILES", tmp_path)
    monkeypatch.setattr(shutil, "which", lambda _: "/usr/bin/podman")
    assert obstacles.user_namespaces() is None
    monkeypatch.setattr(shutil, "which", lambda _: "/opt/conda/bin/podman")
    assert "no AppArmor profile lets /opt/conda/bin/podman" in obstacles.user_namespaces().detail


def test_the_checks_that_a_failure_prevents_share_one_fix():
    printed = cli("doctor", env={"PATH": "/nonexistent"}, check=False).stdout
    assert printed.count("Not tried.") == len(checks.NAMES) + len(trials.NAMES) - 1
    assert printed.count("See `podman` above") == 1


@pytest.mark.parametrize("provider", ["podman", "oci"])
def test_a_cache_that_cannot_be_made_is_a_failed_check(provider, private_network):
    env = {"XDG_CACHE_HOME": "/proc/none"}
    found = by_name(cli("doctor", "--json", "--provider", provider, env=env, check=False))
    failed = [check["fix"] for check in found.values() if check["status"] == "fail"]
    assert "Set XDG_CACHE_HOME" in failed[0]
