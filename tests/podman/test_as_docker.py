"""Where Podman's defaults are not Docker's. tests/vm/test_oracle.py compares with Docker itself."""

import json
import os
import resource
import socket
import sys
from types import SimpleNamespace

import pytest

from dash_sandboxes._engines.podman import host, networks, privileges
from dash_sandboxes._engines.podman.names import Names
from dash_sandboxes._errors import UnknownUserError, UnsupportedError
from dash_sandboxes._model.images import Image
from dash_sandboxes._model.plan import ContainerSpec
from tests import support
from tests.podman.support import compose, local, one_service, podman_only, rootful, running
from tests.podman.test_adapting import own_engine_setting, own_settings

# Each call has arguments that the kernel refuses, or that change nothing.
CALLS = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#define TRY(name, ...) \
    printf(name " %s\n", syscall(__VA_ARGS__) < 0 ? strerrorname_np(errno) : "ok")
int main(void) {
    TRY("vmsplice", SYS_vmsplice, -1, 0, 0, 0);
    TRY("io_pgetevents", SYS_io_pgetevents, 0, 0, 0, 0, 0, 0);
    TRY("futex_waitv", 449, 0, 0, 0, 0, 0);
    TRY("keyctl", SYS_keyctl, -1, 0, 0, 0, 0);
    TRY("mbind", SYS_mbind, 0, 0, 0, 0, 0, 0);
    TRY("unshare", SYS_unshare, 0);
    TRY("clone", SYS_clone, CLONE_NEWUSER | CLONE_FS, 0, 0, 0, 0);
    TRY("clone3", SYS_clone3, 0, 0);
    TRY("vsock", SYS_socket, AF_VSOCK, -1, 0);
    TRY("ping", SYS_socket, AF_INET, SOCK_DGRAM, IPPROTO_ICMP);
}
"""
AS_DOCKER = {
    "vmsplice": "EBADF",
    "io_pgetevents": "EINVAL",
    "futex_waitv": "EINVAL",
    "keyctl": "EPERM",
    "mbind": "EPERM",
    "unshare": "EPERM",
    "clone": "EPERM",
    "clone3": "ENOSYS",
    "vsock": "EPERM",
    "ping": "ok",
}
GROUPS = "awk '/^Groups/ {$1 = \"\"; print}' /proc/%s/status | xargs -n1 | uniq | xargs"


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    program = tmp_path_factory.mktemp("calls") / "calls"
    support.run("cc", "-x", "c", "-static", "-s", "-o", program, "-", input=CALLS)
    return program


async def outcomes(sample, calls):
    await sample.box.write_file("/tmp/calls", calls.read_bytes())
    return dict(map(str.split, (await sample.out("chmod +x /tmp/calls; /tmp/calls")).splitlines()))


@local
async def test_the_filter_of_system_calls_is_dockers(calls):
    async with running(one_service()) as sample:
        assert await outcomes(sample, calls) == AS_DOCKER


@local
async def test_a_capability_opens_its_calls(calls):
    async with running(one_service(cap_add=("SYS_ADMIN",))) as sample:
        opened = {"unshare": "ok", "clone": "EINVAL", "clone3": "EINVAL"}
        assert await outcomes(sample, calls) == AS_DOCKER | opened


@local
@pytest.mark.parametrize("chosen_by", ["task", "site"])
async def test_a_filter_that_someone_chose_stays(calls, tmp_path, monkeypatch, chosen_by):
    rule = {"names": ["vmsplice"], "action": "SCMP_ACT_ERRNO", "errnoRet": 5}
    path = tmp_path / "filter.json"
    path.write_text(json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}))
    if chosen_by == "site":
        settings = own_settings(tmp_path, f'[containers]\nseccomp_profile = "{path}"\n')
        monkeypatch.setenv("CONTAINERS_CONF", str(settings))
    options = (f"seccomp:{path}",) if chosen_by == "task" else ()
    async with running(one_service(security_opt=options)) as sample:
        found = await outcomes(sample, calls)
    assert (found["vmsplice"], found["unshare"]) == ("EIO", "ok")


@local
async def test_the_root_is_ready_before_a_main_process_with_no_capabilities():
    first = "test -f /.dockerenv && mkdir /data; touch /tmp/tried; exec sleep 1d"
    async with running(one_service(command=("sh", "-c", first), cap_drop=("ALL",))) as sample:
        await sample.out("until [ -e /tmp/tried ]; do sleep 0.05; done")
        assert await sample.out("stat -c %a:%u / /data /.dockerenv | uniq") == "755:0"
        await sample.out("rm /.dockerenv")


@local
async def test_a_read_only_root_of_another_users_is_ready_too():
    async with running(one_service(user="agent", read_only=True)) as sample:
        assert await sample.out("stat -c %a:%u / /.dockerenv | uniq") == "755:0"


@local
@podman_only
async def test_the_hook_follows_no_link_of_the_images_and_the_users_hooks_still_run(
    tmp_path, monkeypatch
):
    target, ran, hooks = tmp_path / "target", tmp_path / "ran", tmp_path / "hooks"
    async with running(one_service()) as sample:
        await sample.out(f"ln -sf {target} /.dockerenv")
        snapshot = await sample.box.snapshot(sample.name)
    hook = {"path": "/bin/sh", "args": ["sh", "-c", f"cat; true >{ran}"]}
    hooks.mkdir()
    (hooks / "own.json").write_text(
        json.dumps(
            {"version": "1.0.0", "hook": hook, "when": {"always": True}, "stages": ["precreate"]}
        )
    )
    settings = own_engine_setting(tmp_path, f'hooks_dir = ["{hooks}"]')
    monkeypatch.setenv("CONTAINERS_CONF", str(settings))
    try:
        async with running(one_service(image=snapshot.image)) as sample:
            assert await sample.out("readlink /.dockerenv") == str(target)
    finally:
        await sample.box.delete_snapshot(snapshot)
    assert (ran.exists(), target.exists()) == (True, False)


async def test_every_user_has_the_groups_that_docker_exec_gives():
    async with running(one_service(group_add=("44", "nogroup"))) as sample:
        await sample.out("echo dev:x:77:root,agent >> /etc/group")
        expected = {
            None: "0 44 77 65534 /root",
            "agent": "44 77 1000 65534 /home/agent",
            "agent:dev": "44 77 65534 /home/agent",
            "4321": "0 44 65534 /",
        }
        for user, words in expected.items():
            assert await sample.out(f"echo $({GROUPS % 'self'}) $HOME", user=user) == words
        assert await sample.fails("ls /proc/$PPID/fd", user="agent")
        with pytest.raises(UnknownUserError, match="agent:none"):
            await sample.run("true", user="agent:none")
        async with await sample.box.fork() as fork:
            assert (await fork.exec(GROUPS % 1)).stdout.strip() == "0 44 77 65534"


@podman_only
async def test_with_no_capabilities_an_added_group_is_kept_or_gives_a_warning(caplog):
    async with running(one_service(group_add=("44",), cap_drop=("ALL",))) as sample:
        assert "44" in (await sample.out(GROUPS % "self")).split()
        assert caplog.messages == []
        is_kept = "44" in (await sample.out(GROUPS % "self", user="agent")).split()
        assert is_kept == (sample.container.store.host.version >= (5, 5))
    assert ("`group_add` of service 'default' does not reach" in caplog.text) != is_kept


async def test_a_home_that_the_service_sets_is_every_users():
    async with running(one_service(environment={"HOME": "/srv"})) as sample:
        assert await sample.out("echo $HOME", user="agent") == "/srv"


@local
async def test_core_files_are_as_large_as_the_host_allows():
    hard = resource.getrlimit(resource.RLIMIT_CORE)[1]
    expected = "unlimited" if hard == resource.RLIM_INFINITY else str(hard)
    async with running(one_service()) as sample:
        assert await sample.out("awk '/core file/ {print $5}' /proc/self/limits") == expected


@local
@rootful
async def test_a_peers_name_has_no_domain_of_podmans():
    project = compose("""
        services:
          default: {image: BUSYBOX, command: sleep 1d}
          api: {image: BUSYBOX, command: sleep 1d}
    """)
    async with running(project) as sample:
        assert "podman" not in await sample.out("cat /etc/resolv.conf")
        await sample.out("ping -c 1 api")


ROOTLESS = """
import sys
from dash_sandboxes import SyncSandbox
with SyncSandbox(sys.argv[1]) as box:
    box.write_file("/tmp/calls", sys.stdin.buffer.read())
    print(box.exec("chmod +x /tmp/calls; id -u; ls /.dockerenv; head -1 /proc/1/uid_map").stdout)
    print(box.exec("/tmp/calls", user="agent").stdout)
"""


@pytest.mark.skipif("DASH_TEST_PODMAN" in os.environ, reason="it stages a Podman of its own")
@pytest.mark.parametrize("set_in", ["variable", "file"])
def test_rootless_root_is_root_in_spite_of_keep_id_and_others_may_ping(unprivileged, calls, set_in):
    settings = unprivileged.mkdtemp() / "containers.conf"
    settings.write_text('[containers]\nuserns = "keep-id"\n')
    env = {"PODMAN_USERNS": "keep-id"} if set_in == "variable" else {"CONTAINERS_CONF": settings}
    argv = (sys.executable, "-c", ROOTLESS, unprivileged.load(support.BUSYBOX))
    with calls.open("rb") as program:
        done = unprivileged.run(*argv, env=env, stdin=program)
    uid, mark, mapping, *tried = filter(None, done.stdout.splitlines())
    assert (uid, mark, mapping.split()) == ("0", "/.dockerenv", ["0", str(unprivileged.uid), "1"])
    assert dict(map(str.split, tried)) == AS_DOCKER


def rootless_host(version="5.4.2", *, selinux=False, **facts):
    """From what `podman info` says on hosts that cannot be staged here."""
    usual = {
        "arch": "amd64",
        "serviceIsRemote": False,
        "security": {"rootless": True, "selinuxEnabled": selinux},
        "ociRuntime": {"name": "crun"},
        "cgroupVersion": "v2",
        "cgroupManager": "cgroupfs",
        "networkBackend": "netavark",
    }
    return host.describe({"host": usual | facts, "version": {"Version": version}})


@pytest.mark.parametrize(
    ("keys", "is_unconfined"),
    [
        ("volumes: ['./file:/file:ro']", True),
        ("secrets: [key]", True),
        ("gpus: all", True),
        ("devices: [/dev/fuse]", True),
        ("volumes_from: [lender]", True),
        ("volumes: ['./file:/file:ro,z']", False),
        ("volumes: ['./file:/file:ro'], security_opt: ['label:type:own_t']", False),
        ("volumes: ['data:/data'], tmpfs: [/tmp], configs: [inline]", False),
    ],
)
def test_selinux_confines_only_a_service_that_uses_nothing_of_the_hosts(
    tmp_path, keys, is_unconfined
):
    (tmp_path / "file").touch()
    text = f"""
        services:
          default: {{image: a, {keys}}}
          lender: {{image: a, volumes: ['./file:/file:ro']}}
        x-inspect_docker_sandbox: {{unsafe_allow_writable_host_mounts: true}}
        volumes: {{data: {{}}}}
        secrets: {{key: {{file: ./file}}}}
        configs: {{inline: {{content: text}}}}
    """
    project = compose(text, tmp_path)
    spec = ContainerSpec(project.services["default"], Image())
    flags = privileges.selinux_flags(spec, project, rootless_host(selinux=True))
    assert flags == ["--security-opt=label=disable"] * is_unconfined
    assert privileges.selinux_flags(spec, project, rootless_host()) == []


async def network_flags(on, **fields):
    project = one_service(**fields)
    return await networks.flags(project.services["default"], Names(project, "sample"), on)


@pytest.mark.parametrize(
    ("own", "subordinate", "groups"),
    [(1000, 65536, "0 65536"), (1000, 500, "0 500"), (10**9, 65536, "1 65536"), (1000, 0, "0 0")],
)
async def test_ping_is_for_the_groups_that_the_account_has(own, subordinate, groups):
    ranges = [{"container_id": 0, "host_id": own, "size": 1}]
    ranges += [{"container_id": 1, "host_id": 100000, "size": subordinate}] * bool(subordinate)
    flags = await network_flags(rootless_host(idMappings={"gidmap": ranges}))
    assert f"--sysctl=net.ipv4.ping_group_range={groups}" in flags


@pytest.mark.parametrize(
    ("version", "helper", "interfaces", "address"),
    [
        ("4.9.3", None, 1, "192.0.2.10"),
        ("5.2.2", "slirp4netns", 1, "192.0.2.10"),
        ("5.2.2", "pasta", 2, "198.51.100.10"),
        ("5.2.2", "pasta", 1, None),
        ("5.0.3", None, 1, None),
        ("5.3.0", "pasta", 1, "host-gateway"),
    ],
)
async def test_the_host_gateway_is_no_address_that_pasta_takes(
    monkeypatch, version, helper, interfaces, address
):
    listed = [("lo", "127.0.0.1"), ("eth0", "192.0.2.10"), ("eth1", "198.51.100.10")]
    addresses = {
        name: [SimpleNamespace(family=socket.AF_INET, address=each)]
        for name, each in listed[: 1 + interfaces]
    }
    routes = "Iface\tDestination\tGateway\neth1\t006433C6\t00000000\neth0\t00000000\t010200C0\n"
    monkeypatch.setattr("psutil.net_if_addrs", lambda: addresses)
    monkeypatch.setattr(networks, "read_if_there", lambda path: routes * ("route" in path))
    on = rootless_host(version, **({"rootlessNetworkCmd": helper} if helper else {}))
    asking = network_flags(on, network_mode="bridge", extra_hosts=(("out", "host-gateway"),))
    if address:
        assert f"--add-host=out:{address}" in await asking
    else:
        with pytest.raises(UnsupportedError, match=r"(?s)eth0, which pasta.*Podman 5\.3"):
            await asking
