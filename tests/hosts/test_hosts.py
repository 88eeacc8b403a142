"""The product on each kind of Podman: rootless and rootful, versions 4 and 5, local and remote."""

import contextlib
import json
import re
import sys

import pytest

from tests import support
from tests.contract import images
from tests.hosts.hosts import NAMES, open_host
from tests.reliability.evals import sleeping
from tests.support.owners import Owner, signal_all


def only_in_ci(*names):
    """Every host, slow but for these. All other folders run on rootful Podman 4."""
    return [pytest.param(name, marks=() if name in names else pytest.mark.slow) for name in NAMES]


@pytest.fixture(scope="module")
def hosts(busybox_image):
    """Opens each host when it is first asked for."""
    with contextlib.ExitStack() as stack:
        opened = {}

        def host(name):
            if name not in opened:
                opened[name] = stack.enter_context(open_host(name, busybox_image))
            return opened[name]

        yield host


@pytest.mark.parametrize("name", only_in_ci("rootless-4"))
def test_inspects_conformance_suite(hosts, name):
    host = hosts(name)
    host.podman("load", "--input", support.image_archive(support.DEBIAN))
    suite = support.ROOT / "tests/provider/test_conformance.py"
    flags = ["-q", "-p", "no:cacheprovider", "-k", "not [stdio]"]
    summary = host.run(sys.executable, "-m", "pytest", suite, *flags, timeout=580).stdout
    # As an ordinary user all 50 pass. As root, three expect to be refused.
    assert int(re.search(r"(\d+) passed", summary)[1]) >= 97, summary
    assert host.leftovers() == set()


@pytest.mark.parametrize("name", only_in_ci("rootless-5", "rootful-5", "remote-4"))
def test_calls_bytes_and_faults(hosts, name):
    host = hosts(name)
    settings = {path: path.read_bytes() for path in host.folder.glob("*.conf")}
    killed, exited = host.run(sys.executable, "-m", "tests.hosts.tour").stderr.splitlines()
    assert "runner was killed" in killed
    assert "exited with code 137" in exited
    assert host.leftovers() == set()
    assert {path: path.read_bytes() for path in host.folder.glob("*.conf")} == settings


@pytest.mark.parametrize("name", only_in_ci("rootless-4"))
def test_the_reaper_ends_a_sandbox_and_a_build(hosts, name):
    host = hosts(name)
    build = {"context": str(host.folder / "empty"), "network": "none"}
    build["dockerfile_inline"] = f"FROM {support.BUSYBOX}\nUSER agent\nRUN sleep 70005\n"
    program = f"""
        import threading
        from dash_sandboxes import SyncSandbox
        Path("empty").mkdir()
        (box := SyncSandbox({support.BUSYBOX!r})).start()
        config = {{"services": {{"default": {{"build": {build!r}, "network_mode": "none"}}}}}}
        threading.Thread(target=SyncSandbox(config).start).start()
    """
    with Owner(program, wrap=host.command, cwd=host.folder):
        (step,) = support.wait_until(lambda: sleeping(70005), 120)
        assert len(host.leftovers()) >= 2
    if host.service:  # out of a client's reach; the docs say so
        signal_all([step])
    support.wait_until(lambda: not sleeping(70005) and not host.leftovers())


SNAPSHOT = """
import json, sys
from pathlib import Path
from dash_sandboxes import OciConfig, PodmanConfig, SyncSandbox
def config(image, command):
    service = {"image": image, "command": ["sleep", command], "network_mode": "none"}
    Path("compose.yaml").write_text(json.dumps({"services": {"default": service}}))
    return {"podman": PodmanConfig, "oci": OciConfig}[sys.argv[1]](file="compose.yaml")
with SyncSandbox(config("localhost/dash-contract-no-command", "1d")) as box:
    saved = box.snapshot(sys.argv[1])
with SyncSandbox(config(saved.image, "2d")) as later:
    print(saved.image, later.exec("xargs -0 echo </proc/1/cmdline").stdout)
"""


@pytest.mark.parametrize("name", only_in_ci("rootless-4", "rootless-5"))
def test_a_snapshot_of_an_image_with_no_command_has_none_and_keeps_its_stop_signal(hosts, name):
    host = hosts(name)
    host.podman("load", "--input", images.write_archive("no-command", host.folder / "image.tar"))
    for provider in ["podman"] if host.service else ["podman", "oci"]:
        image, *first_process = host.run(sys.executable, "-c", SNAPSHOT, provider).stdout.split()
        assert first_process == ["sleep", "2d"]
        (saved,) = json.loads(host.podman("image", "inspect", image).stdout)
        assert saved["Config"].get("StopSignal") == "SIGUSR1"
        assert not any(saved["Config"].get("Entrypoint", []) + saved["Config"].get("Cmd", []))
        host.podman("rmi", image)


LIMITED = f"""
from dash_sandboxes import PodmanConfig, SyncSandbox
for _ in range(2):
    with SyncSandbox(PodmanConfig(image={support.BUSYBOX!r}, memory="64m", cpus=1)) as box:
        print(box.exec("cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes").stdout)
"""


@pytest.mark.parametrize("name", only_in_ci("rootless-4"))
def test_a_limit_is_enforced_or_gives_one_warning(hosts, name):
    host = hosts(name)
    done = host.run(sys.executable, "-c", LIMITED)
    if done.stdout.split() == [str(64 * 2**20)] * 2:
        assert "mem_limit" not in done.stderr
        return
    assert host.user, "root's limits must hold"
    memory, cpus = done.stderr.splitlines()
    assert re.match("`mem_limit` is not enforced: .*memory cgroup controller", memory)
    assert re.match("`cpus` is not enforced: .*cpu cgroup controller", cpus)
    strict = host.run(sys.executable, "-c", LIMITED, env={"DASH_SANDBOXES_STRICT": 1}, check=False)
    assert "UnsupportedError: `mem_limit` is not enforced" in strict.stderr
    assert strict.stdout == ""


def test_losing_the_service_is_our_failure_and_not_the_sandboxs(busybox_image):
    program = f"""
        from dash_sandboxes import SandboxError, SyncSandbox
        (box := SyncSandbox({busybox_image!r})).start()
        print("ready", reaper.run_id(), flush=True)
        for command in ("sleep 70006", "true"):
            try:
                print(box.exec(command), flush=True)
            except SandboxError as error:
                print(type(error).__name__, flush=True)
    """
    with (
        open_host("remote-4", busybox_image) as host,
        Owner(program, wrap=host.command, cwd=host.folder) as owner,
    ):
        support.wait_until(lambda: sleeping(70006))
        host.service.kill()
        assert [owner.stdout.readline() for _ in range(2)] == ["EngineError\n"] * 2


def test_the_job_recipe_in_the_docs_keeps_the_store_out_of_the_home(unprivileged):
    page = (support.ROOT / "docs/guides/troubleshooting.md").read_text()
    (recipe,) = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    home, disk = unprivileged.mkdtemp(), unprivileged.mkdtemp()
    job = f'{recipe}\npodman load --quiet --input "$0" && "$@"'
    command = [
        support.image_archive(support.BUSYBOX),
        sys.executable,
        "-c",
        LIMITED,
    ]
    # A batch job inherits the name of a runtime folder that its node does not have.
    env = {"HOME": home, "TMPDIR": disk, "XDG_RUNTIME_DIR": "/run/user/none"}
    unprivileged.run("sh", "-ec", job, *command, env=env)
    assert list(disk.glob("podman-*/storage/overlay-images/*/"))
    assert not list(home.rglob("overlay*"))
