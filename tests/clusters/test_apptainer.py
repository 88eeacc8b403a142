"""A sample's instance: what it sees, what it honours, and how it ends."""

import asyncio
import http.server
import os
import sys
import threading

import pytest

from dash_sandboxes import (
    ApptainerConfig,
    ConfigError,
    OutsideEndpoint,
    Sandbox,
    SandboxLostError,
    SlurmConfig,
    StartupError,
    SyncSandbox,
    UnknownUserError,
    UnsupportedError,
)
from dash_sandboxes._engines.apptainer import commands as cli
from dash_sandboxes._engines.apptainer import namespace
from dash_sandboxes._loading.resolve import Resolved, resolve
from tests import support
from tests.clusters.helpers import from_compose, leftovers, path_without, processes

AWKWARD = 'it\'s "$(id)" `id` $HOME \\ \\u000A a,b=c\n\tcafé s3cret-value'


@pytest.fixture(scope="module")
def box(busybox):
    config = ApptainerConfig(image=busybox, env={"AWKWARD": AWKWARD, "EMPTY": ""})
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HOST_ONLY", "https_proxy", "APPTAINERENV_SNEAKED", "SINGULARITYENV_OLD"):
            patch.setenv(name, "from-the-host")
        patch.setenv("APPTAINER_BIND", f"{os.environ['HOME']}:/mnt")
        with SyncSandbox(config) as started:
            yield started


def test_nothing_of_the_host_is_inside(box):
    assert "from-the-host" not in box.exec("env").stdout
    assert not box.exec(["ls", os.environ["HOME"]]).success
    assert not box.exec(["ls", "/mnt"]).success
    assert box.exec("ls -A /tmp").stdout == ""
    assert box.exec("ip -o link | cut -d: -f2").stdout.split() == ["lo"]
    assert "slurmctld" not in box.exec("ps").stdout
    assert box.read_file("/etc/resolv.conf") == "nameserver 127.0.0.1\n"


def test_programs_can_tell_that_they_are_in_a_container(box):
    assert box.exec("stat -c '%s %a %u' /.dockerenv", user="agent").stdout == "0 755 0\n"


def test_the_hosts_cgroups_are_read_only(box):
    mounts = map(str.split, box.read_file("/proc/mounts").splitlines())
    topmost = {fields[1]: fields[3] for fields in mounts if fields[2].startswith("cgroup")}
    assert {options.split(",")[0] for options in topmost.values()} == {"ro"}


def test_variables_arrive_as_written_and_on_no_command_line(box):
    assert box.exec('printf %s "$AWKWARD"').stdout == AWKWARD
    assert box.exec('printf %s "${EMPTY-unset}"').stdout == ""
    assert processes("s3cret-value") == []


def test_root_has_the_capabilities_that_docker_gives(box):
    assert box.exec("grep CapBnd /proc/self/status").stdout.split()[1] == "00000000a80425fb"


def test_the_instances_own_processes_are_out_of_reach(box):
    for pid in ("1", box.exec("pidof startscript").stdout.strip()):
        assert "Permission denied" in box.exec(["cat", f"/proc/{pid}/environ"]).stderr


@pytest.mark.parametrize("folder", ["/tmp", "/var/tmp", "/root", "/workspace"])
def test_there_is_more_room_than_apptainers_own_64_megabytes(box, folder):
    assert box.exec(f"dd if=/dev/zero of={folder}/big bs=1M count=80 && rm {folder}/big").success


@pytest.mark.parametrize(
    ("user", "identity"),
    [
        (None, "0 0 /root"),
        ("agent", "1000 1000 /home/agent"),
        ("1000", "1000 1000 /home/agent"),
        ("agent:nogroup", "1000 65534 /home/agent"),
        ("1234:5", "1234 5 /"),
    ],
)
def test_users_are_as_under_docker(box, user, identity):
    assert box.exec("echo $(id -u) $(id -G) $HOME", user=user).stdout.strip() == identity


def test_another_user_owns_what_it_did_in_the_image_and_no_more(box):
    assert box.exec("touch ~/mine", user="agent").success
    assert not box.exec("touch /etc/not-mine", user="agent").success
    assert box.exec("grep CapEff /proc/self/status", user="agent").stdout.split()[1] == "0" * 16


def test_a_new_group_counts_at_once(box):
    box.exec("true", user="nobody")
    box.exec("echo crew:x:77:agent2,nobody >> /etc/group")
    assert box.exec("id -G", user="nobody").stdout.split() == ["65534", "77"]


@pytest.mark.parametrize("user", ["stranger", "agent:strangers", "70000", "-1", "--help"])
def test_a_user_that_cannot_be_had_is_an_error(box, user):
    with pytest.raises(UnknownUserError, match=user):
        box.exec("true", user=user)


def test_the_images_folders_can_be_replaced_and_new_ones_renamed(box):
    assert box.exec("rm -r /var && mkdir -p /var/tmp && ls /var").stdout == "tmp\n"
    moved = box.exec("mkdir /etc/a; stat -c %i /etc/a; mv /etc/a /etc/b; stat -c %i /etc/b")
    before, after = moved.stdout.split()
    assert before == after  # not copied


def test_a_killed_guest_is_replaced_on_the_same_files(box):
    assert box.exec("hostname").stdout.strip() != os.uname().nodename  # we are inside
    box.write_file("kept", "still here")
    with pytest.raises(SandboxLostError):
        box.exec("kill -9 $PPID; sleep 60")
    assert box.read_file("kept") == "still here"


async def test_samples_share_nothing_and_leave_nothing(busybox):
    before = leftovers()
    config = ApptainerConfig(image=busybox)
    async with Sandbox(config) as first, Sandbox(config) as second:
        await first.exec("rm /bin/wc; touch /tmp/x /dev/shm/x; sleep 4242 >/dev/null 2>&1 &")
        # The account that runs the eval cannot delete these by itself.
        await first.exec("mkdir -p ~/a/b; touch ~/a/b/c; chmod 0 ~/a/b ~/a", user="agent")
        seen = await second.exec("find /tmp /dev/shm /home/agent -mindepth 1 | wc -l; pidof sleep")
        assert seen.stdout.split() == ["0"]
    assert leftovers() <= before
    assert processes("sleep 4242") == []


async def test_a_compose_service_is_honoured(busybox, tmp_path):
    shared = tmp_path / 'odd, "name"'
    shared.mkdir()
    (shared / "given").write_text("from the host")
    async with from_compose(
        busybox,
        {"configs": {"motd": {"content": "hello"}}},
        command=["sh", "-c", "sleep 1; echo $(pwd) $(id -un) $$WHO > /tmp/up; exec sleep 1d"],
        healthcheck={"test": "test -s /tmp/up", "interval": "1s", "retries": 60},
        environment={"WHO": "me", "HOME": "/srv"},
        user="agent",
        working_dir="/new/folder",
        hostname="box",
        extra_hosts=["db:10.1.2.3"],
        configs=["motd"],
        volumes=[
            {"type": "bind", "source": str(shared), "target": "/in", "read_only": True},
            "/data",
        ],
    ) as box:
        assert await box.read_file("/tmp/up") == "/new/folder agent me\n"
        facts = await box.exec("hostname; echo $HOME; cat /motd; echo; grep db /etc/hosts")
        assert facts.stdout.split() == ["box", "/srv", "hello", "10.1.2.3", "db"]
        assert await box.read_file("/in/given") == "from the host"
        assert (await box.stat("/data")).is_dir
        await box.exec("mount -o remount,rw,bind /in; touch /in/new", user="root")
    assert [path.name for path in shared.iterdir()] == ["given"]


@pytest.mark.parametrize(
    ("user", "owner"), [("agent", "1000:1000"), ("1000", "1000:1000"), ("1234:5", "1234:5")]
)
async def test_a_main_process_starts_in_a_new_folder_that_its_user_owns(busybox, user, owner):
    config = ApptainerConfig(image=busybox, user=user)
    command = ("sh", "-c", "stat -c %u:%g . > owner && exec sleep 1d")
    project = resolve(config).project.with_default_service(idle=False, command=command)
    async with Sandbox(Resolved(config, project)) as box:
        found = await box.exec("until grep . /workspace/owner; do sleep 0.1; done", timeout=60)
        assert found.stdout.strip() == owner


async def test_the_sandbox_stops_with_its_main_process(busybox, nothing_left):
    command = ["sh", "-c", "until test -e /stop; do sleep 0.1; done; exit 7"]
    async with from_compose(busybox, command=command) as box:
        with pytest.raises(SandboxLostError, match="exited with code 7"):
            await box.exec("touch /stop; sleep 60")


async def test_a_main_process_that_fails_is_a_startup_error(busybox, nothing_left):
    check = {"test": "false", "interval": "1s", "retries": 60}
    box = from_compose(busybox, command="sh -c 'echo no database; exit 3'", healthcheck=check)
    with pytest.raises(StartupError, match=r"(?s)code 3.*no database"):
        await box.start()


async def test_an_open_stdin_keeps_the_images_shell_running(busybox):
    async with from_compose(busybox, command=None, stdin_open=True) as box:
        assert "/bin/sh" in (await box.exec(["ps"])).stdout


async def test_a_missing_mount_is_named(busybox, nothing_left):
    mount = {"type": "bind", "source": "/no/such", "target": "/in", "read_only": True}
    with pytest.raises(ConfigError, match="/no/such"):
        await from_compose(busybox, volumes=[mount]).start()


@pytest.mark.parametrize("delay", [0.02, 0.2, 0.5])
async def test_a_cancelled_start_leaves_nothing(busybox, box, delay):
    before, starting = leftovers(), Sandbox(ApptainerConfig(image=busybox))
    start = asyncio.create_task(starting.start())
    await asyncio.sleep(delay)
    start.cancel()
    await asyncio.wait([start])
    await starting.stop()
    assert leftovers() <= before


@pytest.fixture(scope="module")
def host_service():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode() * 20_000)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("config_type", [ApptainerConfig, SlurmConfig])
async def test_a_host_service_is_reached_only_as_an_endpoint(busybox, host_service, config_type):
    endpoint = OutsideEndpoint(f"{host_service}/v1", "MODEL_URL")
    async with Sandbox(config_type(image=busybox, endpoints=(endpoint,))) as box:
        assert (await box.exec('wget -qO- "$MODEL_URL"')).stdout == "/v1" * 20_000
        assert not (await box.exec(["wget", "-qO-", host_service])).success


async def test_the_hosts_network_when_asked_for(busybox, host_service):
    async with Sandbox(ApptainerConfig(image=busybox, network="host")) as box:
        assert (await box.exec(["wget", "-qO-", f"{host_service}/x"])).stdout.startswith("/x/x")


async def test_a_limit_is_enforced_or_strict_mode_refuses_it(busybox, monkeypatch, nothing_left):
    monkeypatch.setenv("DASH_SANDBOXES_STRICT", "1")
    try:
        async with Sandbox(ApptainerConfig(image=busybox, memory="64m")) as box:
            assert not (await box.exec("dd if=/dev/zero of=/dev/null bs=200M count=1")).success
    except UnsupportedError as error:
        assert "cannot enforce these limits on this host: memory" in str(error)


async def test_gpus_on_a_machine_without_any_are_refused(busybox, nothing_left):
    with pytest.raises(UnsupportedError, match="no NVIDIA driver"):
        await from_compose(busybox, gpus="all").start()


async def test_scratch_space_goes_where_apptainer_tmpdir_says(busybox, tmp_path, monkeypatch):
    (scratch := tmp_path / "a, b:c").mkdir()
    monkeypatch.setenv("APPTAINER_TMPDIR", str(scratch))
    async with Sandbox(ApptainerConfig(image=busybox)) as box:
        await box.write_file("/marker", "")
        assert list(scratch.glob("*/layer/upper/marker"))
    assert list(scratch.iterdir()) == []


async def test_apptainers_own_overlay_stands_in_with_a_warning(busybox, box, monkeypatch, caplog):
    refusal = ["sh", "-c", f"echo not permitted here >&2; exit {namespace.FAILED}"]
    monkeypatch.setattr(cli, "as_namespace_root", lambda *_: refusal)
    async with Sandbox(ApptainerConfig(image=busybox, user="agent")) as standing_in:
        assert (await standing_in.exec("touch ~/x && id -un")).stdout == "agent\n"
        deleted = await standing_in.exec("rm -r /home", user="root")
    assert deleted.success != ("deleting a folder of the image will fail" in caplog.text)


def test_an_account_without_subordinate_ids_gets_root_alone(busybox, tmp_path, nothing_left):
    program = f"""
import pytest
from dash_sandboxes import ApptainerConfig, SyncSandbox, UnknownUserError, UnsupportedError
with SyncSandbox(ApptainerConfig(image={busybox!r})) as box:
    assert box.exec("id -u; wc -l < /proc/self/uid_map").stdout.split() == ["0", "1"]
    assert box.exec("mkdir -p /closed/inner && chmod 0 /closed && rm -r /home").success
    assert not box.exec("touch /mine && chown agent /mine").success
    with pytest.raises(UnknownUserError, match="/etc/subuid"):
        box.exec("true", user="agent")
with pytest.raises(UnsupportedError, match="user: agent.*no subordinate ids"):
    SyncSandbox(ApptainerConfig(image={busybox!r}, user="agent")).start()
"""
    path = path_without(tmp_path / "bin", "newuidmap", "newgidmap")
    done = support.run(sys.executable, "-c", program, env={"PATH": path})
    assert done.stderr.count("no subordinate ids, so chown") == 1
