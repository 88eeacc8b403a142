"""Each key of a service has its effect in a real container."""

import json
import os
import re
import resource
from pathlib import Path

import pytest
import pytest_asyncio

from dash_sandboxes._engines import podman as engine_package
from dash_sandboxes._errors import ConfigError, StartupError, UnsupportedError
from dash_sandboxes._model.project import Gpus, Limits, Mount, Secret
from dash_sandboxes._runtime.loop import call
from tests.podman.support import (
    CONFIG,
    compose,
    inspected,
    leftovers,
    limited,
    local,
    one_service,
    podman,
    podman_only,
    prepared,
    rootful,
    running,
    unique,
)
from tests.support import vm
from tests.support.fields import FOR_THE_CALLER, unread_fields

pytestmark = pytest.mark.asyncio(loop_scope="module")

EVERYTHING = """
services:
  default:
    image: BUSYBOX
    network_mode: none
    entrypoint: [/bin/sh, -c]
    command: ['echo "started in $$PWD"; exec sleep infinity']
    init: true
    working_dir: /new/dir
    user: agent
    group_add: ["2345"]
    hostname: box.example
    extra_hosts: ["db:10.1.2.3", "six=::2"]
    environment: {NUMBER: 5}
    labels: {note: 'a, "b"'}
    annotations: {note: 'c'}
    cap_add: [SYS_PTRACE]
    cap_drop: [CAP_NET_RAW]
    security_opt: ["no-new-privileges:true", "seccomp:unconfined"]
    sysctls: {net.core.somaxconn: 777, net.ipv4.ip_local_reserved_ports: "8080,9090"}
    ulimits: {nofile: 600, nproc: 9000, sigpending: {soft: 70, hard: 80}, stack: -1}
    oom_score_adj: 100
    shm_size: 3m
    devices: ["/dev/zero:/dev/nothing"]
    tmpfs: ["/etc/skel", "/home:size=1m,exec"]
    stop_signal: SIGUSR1
    tty: true
    stdin_open: true
    volumes:
      - "./in put, é:/input:ro"
      - {type: bind, source: "./a:b", target: "/odd:path", read_only: true}
      - shared:/shared
      - /anonymous
    secrets: [from_file]
    configs:
      - {source: inline, target: /etc/app/settings, uid: "1000", gid: "1000", mode: 0o440}
  locked:
    image: BUSYBOX
    command: sleep infinity
    network_mode: service:default
    pid: service:default
    ipc: service:default
    read_only: true
    working_dir: /made/anyway
    cap_drop: [ALL]
    cap_add: [KILL]
    volumes: ["shared:/shared:ro"]
  borrower:
    image: BUSYBOX
    command: sleep infinity
    network_mode: none
    volumes_from: ["default:ro"]
volumes:
  shared: {labels: {note: "d, e"}}
secrets:
  from_file: {file: ./token}
configs:
  inline: {content: "mode = fast\\n"}
x-inspect_docker_sandbox: {unsafe_allow_writable_host_mounts: true}
"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def box(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in ("in put, é", "a:b"):
        (folder / name).mkdir()
        (folder / name / "file").write_text(name)
    (folder / "token").write_text("t0ken")
    before = leftovers()
    async with running(compose(EVERYTHING, folder)) as sample:
        yield sample
    assert leftovers() == before


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("pwd; stat -c %U . /new", "/new/dir\nroot\nroot"),
        ("id -un; id -G", "agent\n1000 2345"),
        ("hostname; echo $HOSTNAME $NUMBER", "box.example\nbox.example 5"),
        ("awk '/db|six/ && NF == 2 {print $1}' /etc/hosts", "10.1.2.3\n::2"),
        ("awk '/NoNewPrivs|Seccomp:/ {print $2}' /proc/self/status", "1\n0"),
        ("cd /proc/sys/net; cat core/somaxconn ipv4/ip_local_reserved_ports", "777\n8080,9090"),
        ("ulimit -n; ulimit -Si; ulimit -Hi; ulimit -s", "600\n70\n80\nunlimited"),
        ("cat /proc/1/oom_score_adj", "100"),
        ("df -k /dev/shm /home | awk 'NR > 1 {print $2}'", "3072\n1024"),
        (
            "ls /home; awk '$2 ~ /skel|home/ {print $2, $4 ~ /noexec/}' /proc/mounts | sort",
            "/etc/skel 1\n/home 0",
        ),
        ("head -c 3 /dev/nothing | wc -c", "3"),
        ("cat /input/file /odd:path/file", "in put, éa:b"),
        ("cat /run/secrets/from_file", "t0ken"),
        ("cat /etc/app/settings; stat -c '%a %U' /etc/app/settings", "mode = fast\n440 agent"),
        ("tr '\\0' ' ' </proc/1/cmdline | cut -d' ' -f2,3,4", "init -- /bin/sh"),
        pytest.param("readlink /proc/1/fd/0", "/dev/pts/0", marks=local),
        ("cut -d' ' -f7 /proc/1/stat", str(os.makedev(136, 0))),  # its terminal is /dev/pts/0
    ],
)
async def test_effect(box, script, expected):
    assert await box.out(script) == expected


async def test_the_command_starts_in_the_working_dir_that_was_made(box):
    assert await call(box.container.logs()) == "started in /new/dir"


@podman_only
async def test_what_only_podman_sees(box):
    config = inspected(box.container.name)["Config"]
    assert (config["Labels"]["note"], config["Annotations"]["note"]) == ('a, "b"', "c")
    assert config["StopSignal"] in (10, "SIGUSR1")
    assert inspected(f"{box.name}_shared")["Labels"]["note"] == "d, e"


@local
async def test_added_capabilities_are_for_root_alone(box):
    show = "awk '/CapEff/ {print $2}' /proc/self/status"
    assert await box.out(show, user="root") == "00000000a80c05fb"
    assert int(await box.out(show), 16) == 0
    assert int(await box.out(show, on="locked"), 16) == 1 << 5


async def test_read_only_mounts_cannot_be_written(box):
    for path in ("/input/new", "/odd:path/new", "/run/secrets/from_file"):
        assert await box.fails(f"echo > {path}", user="root")


async def test_a_read_only_root_leaves_only_shared_memory_writable(box):
    assert await box.out("pwd", on="locked") == "/made/anyway"
    for folder in ("/", "/tmp", "/run", "/var/tmp", "/shared"):
        assert await box.fails(f"touch {folder}/new", on="locked")
    async with running(one_service(read_only=True, fallback_working_dir="/workspace")) as alone:
        assert await alone.out("touch /dev/shm/new; pwd") == "/workspace"
        await alone.out("test -e /dev/shm/new")


async def test_volumes_are_shared_and_keep_setuid(box):
    await box.out("echo one > /shared/a; echo two > /anonymous/b", user="root")
    assert await box.out("cat /shared/a", on="locked") == "one"
    assert await box.out("cat /shared/a /anonymous/b", on="borrower") == "one\ntwo"
    assert await box.fails("touch /shared/c", on="borrower")


@rootful
async def test_volumes_allow_setuid_programs(box):
    assert await box.fails("grep ' /shared ' /proc/mounts | grep nosuid")


async def test_namespaces_are_shared_on_request(box):
    show = "for kind in net pid ipc; do readlink /proc/self/ns/$kind; done"
    own = await box.out(show)
    assert await box.out(show, on="locked") == own
    assert not set(own.split()) & set((await box.out(show, on="borrower")).split())


LIMITS = Limits(
    memory=64 << 20, memory_reservation=32 << 20, cpus=0.5, cpu_shares=512, cpuset="0", pids=50
)


def not_enforced(caplog):
    """The keys that a warning names, once for each warning."""
    return sorted(re.findall(r"`(\w+)` is not enforced", "\n".join(caplog.messages)))


@pytest.mark.skipif(vm.SESSION != "batch", reason="needs a user with no login session")
async def test_with_no_session_each_limit_gives_one_warning(caplog):
    async with running(one_service(limits=LIMITS)) as sample:
        await sample.out("true")
    keys = ["cpu_shares", "cpus", "cpuset", "mem_limit", "mem_reservation", "pids_limit"]
    assert not_enforced(caplog) == keys
    assert "loginctl enable-linger" in caplog.text


@limited
async def test_limits_reach_the_cgroup(caplog):
    async with running(one_service(limits=LIMITS)) as sample:
        # By default systemd lends a user every controller that we use but that one.
        assert not_enforced(caplog) == (["cpuset"] if vm.SESSION == "login" else [])

        async def read(*files):
            return await sample.out(f"cd /sys/fs/cgroup; cat {' '.join(files)} 2>/dev/null; true")

        assert await read("memory/memory.limit_in_bytes", "memory.max") == str(64 << 20)
        # Under cgroups version 1, the newest kernels take a reservation and do not show it.
        if CONFIG.provider == "podman":
            asked = inspected(sample.container.name)["HostConfig"]["MemoryReservation"]
        else:
            config = json.loads((sample.container.folder / "config.json").read_text())
            asked = config["linux"]["resources"]["memory"]["reservation"]
        assert asked == 32 << 20
        assert await read("memory.low") == (str(asked) if await read("memory.max") else "")
        assert (await read("cpu/cpu.cfs_quota_us", "cpu.max")).split()[0] == "50000"
        assert await read("pids/pids.max", "pids.max") == "50"
        assert await sample.out("nproc") == "1"
        stats = await sample.box.stats()
        assert (stats.memory_limit_bytes, stats.pids) == (64 << 20, 2)
        assert 0 < stats.memory_bytes < 64 << 20
        assert 0 < stats.cpu_seconds < 60
        assert (await call(sample.container.state())).exhausted is None


@rootful
async def test_host_namespaces():
    project = one_service(network_mode="host", cgroup="host")
    async with running(project) as sample:
        assert await sample.out("readlink /proc/self/ns/net") == str(
            Path("/proc/self/ns/net").readlink()
        )
        assert await sample.out("hostname") == os.uname().nodename
        limit = await sample.out("cat /sys/fs/cgroup/pids/pids.max 2>/dev/null || echo max")
        assert limit == "max"


@local
async def test_a_ulimit_is_never_a_reason_not_to_start(caplog):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    asked = min(hard + 1, 1048576)
    async with running(one_service(ulimits={"nofile": (asked, asked)})) as sample:
        given = int(await sample.out("ulimit -Hn"))
    warnings = [message for message in caplog.messages if "ulimits.nofile" in message]
    assert (given, len(warnings)) in ((asked, 0), (hard, 1))


async def test_a_service_that_writes_to_the_host_gets_time_to_stop(tmp_path):
    script = "trap 'echo stopped > /out/note; exit' TERM; touch /ready; while :; do sleep 0.1; done"
    out = Mount(type="bind", source=str(tmp_path / "out"), target="/out", create_host_path=True)
    project = one_service(command=("sh", "-c", script), mounts=(out,), stop_grace_period=60)
    if "CONTAINER_HOST" in os.environ:
        (tmp_path / "out").mkdir()
    async with running(project) as sample:
        await sample.out("until [ -e /ready ]; do sleep 0.1; done")
    assert (tmp_path / "out/note").read_text() == "stopped\n"


async def test_an_external_volume_must_exist_and_is_kept():
    name = unique()
    project = compose(f"""
        services:
          default:
            {{image: BUSYBOX, network_mode: none, command: sleep infinity, volumes: ["v:/v:ro"]}}
        volumes: {{v: {{external: true, name: {name}}}}}
        x-inspect_docker_sandbox: {{unsafe_allow_writable_host_mounts: true}}
    """)
    with pytest.raises(StartupError, match=f"podman volume create {name}"):
        async with running(project):
            pass
    podman("volume", "create", name)
    async with running(project) as sample:
        await sample.out("test -d /v")
    podman("volume", "rm", name)


@local
@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        (
            {"mounts": (Mount(type="bind", source="/not/there", target="/x"),)},
            ConfigError,
            "/not/there",
        ),
        (
            {"secrets": (Secret(name="s", file="/not/there", target="/x"),)},
            ConfigError,
            "/not/there",
        ),
        ({"runtime": "no-such-runtime"}, UnsupportedError, "no-such-runtime"),
    ],
)
async def test_what_cannot_be_honoured_is_refused_before_any_sample(fields, error, words):
    with pytest.raises(error, match=words):
        await prepared(one_service(**fields))


@local
@rootful
@podman_only
async def test_a_gpu_request_becomes_cdi_devices_or_fails():
    if any(Path("/etc/cdi").glob("*")):
        pytest.skip("this host has devices of its own")
    project = one_service(gpus=(Gpus(count=1),))
    with pytest.raises(UnsupportedError, match="nvidia-ctk cdi generate"):
        await prepared(project)

    def stand_in(name):
        node = {"path": f"/dev/gpu{name}", "hostPath": "/dev/null", "type": "c"}
        return {"name": name, "containerEdits": {"deviceNodes": [node | {"major": 1, "minor": 3}]}}

    spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [*map(stand_in, "01")]}
    path = Path("/run/cdi/stand-in.json")  # /run is the test run's own
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(spec))
    try:
        async with running(project) as sample:
            assert await sample.out("ls /dev/gpu*") == "/dev/gpu0"
        with pytest.raises(StartupError, match=r"nvidia\.com/gpu=2"):
            async with running(one_service(gpus=(Gpus(count=3),))):
                pass
    finally:
        path.unlink()


async def test_no_field_of_a_project_goes_unread():
    assert unread_fields([engine_package]) == FOR_THE_CALLER
