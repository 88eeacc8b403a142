"""Against nemo-evaluator 0.2.8."""

import resource

import pytest
from nemo_evaluator.sandbox import ExecResult, OutsideEndpoint, Sandbox

import dash_sandboxes
from dash_sandboxes import ConfigError, EngineError, ImageError, NotRunningError, PodmanConfig
from dash_sandboxes.adapters.nemo import PodmanSandbox
from tests import support
from tests.adapters.helpers import assert_follows, model_server, run_documented


@pytest.fixture(scope="module")
def sandbox():
    with PodmanSandbox(PodmanConfig(image=support.BUSYBOX, user="agent")) as sandbox:
        sandbox.start()
        yield sandbox


def test_follows_the_protocol():
    assert_follows(PodmanSandbox, Sandbox)


def test_the_asynchronous_names_say_which_version_they_need():
    with pytest.raises(ImportError, match=r"needs nemo-evaluator 0\.3"):
        from dash_sandboxes.adapters.nemo import PodmanSandboxManager  # noqa: F401


def test_exec_gives_nemos_result(sandbox):
    assert sandbox.exec("echo out; echo err >&2; exit 3") == ExecResult("out\n", "err\n", 3)


def test_a_timeout_is_code_124_and_ends_the_command(sandbox):
    result = sandbox.exec("sleep 987", timeout_sec=0.3)

    assert (result.return_code, result.stderr) == (124, "timed out after 0.3s")
    assert "987" not in sandbox.exec("ps").stdout


def test_files_and_folders_go_both_ways_as_root(sandbox, tmp_path):
    (tmp_path / "tree" / "deep").mkdir(parents=True)
    (tmp_path / "tree" / "deep" / "data").write_bytes(b"\0\xff")

    sandbox.upload(tmp_path / "tree", "/root/new/tree")
    sandbox.download("/root/new/tree", tmp_path / "back" / "tree")
    sandbox.download("root/new/tree/deep/data", tmp_path / "more" / "file")

    assert (tmp_path / "back" / "tree" / "deep" / "data").read_bytes() == b"\0\xff"
    assert (tmp_path / "more" / "file").read_bytes() == b"\0\xff"


def test_a_file_goes_inside_a_target_that_is_a_folder(sandbox, tmp_path):
    (tmp_path / "note").write_text("text")
    (tmp_path / "back").mkdir()

    sandbox.upload(tmp_path / "note", "/tmp")
    sandbox.download("/tmp/note", tmp_path / "back")

    assert (tmp_path / "back" / "note").read_text() == "text"


def test_a_missing_path_leaves_the_sandbox_usable(sandbox, tmp_path):
    with pytest.raises(FileNotFoundError):
        sandbox.download("/missing", tmp_path / "file")
    with pytest.raises(FileNotFoundError):
        sandbox.upload(tmp_path / "missing", "/tmp/file")

    assert sandbox.exec("true").return_code == 0


def test_lifecycle_and_endpoints(no_leftovers):
    own = dash_sandboxes.OutsideEndpoint("http://127.0.0.1:9/own", "OWN_URL")
    with (
        model_server(lambda messages: {"content": "from the host"}) as server,
        PodmanSandbox(PodmanConfig(image=support.BUSYBOX, endpoints=[own])) as sandbox,
    ):
        assert not sandbox.is_running
        with pytest.raises(NotRunningError):
            sandbox.exec("true")

        sandbox.start(outside_endpoints=[OutsideEndpoint(server.url, "MODEL_URL")])
        sandbox.start()
        with pytest.raises(ConfigError, match="more outside endpoints"):
            sandbox.start(outside_endpoints=[OutsideEndpoint(server.url, "LATE_URL")])

        assert sandbox.is_running
        assert sandbox.exec("echo $MODEL_URL $OWN_URL").stdout.split() == [
            sandbox.resolve_outside_endpoint(url) for url in (server.url, own.url)
        ]
        result = sandbox.exec("""wget -qO- --post-data '{"messages": []}' $MODEL_URL/chat""")
        assert "from the host" in result.stdout
        assert server.requests[0][0] == "/v1/chat"

    sandbox.stop()
    assert not sandbox.is_running
    with pytest.raises(NotRunningError):
        sandbox.exec("true")


def test_an_endpoint_that_is_down_is_named_and_leaves_the_sandbox_usable(no_leftovers):
    with model_server(None) as server:
        endpoint = OutsideEndpoint(server.url, "MODEL_URL")

    with PodmanSandbox(support.BUSYBOX) as sandbox:
        sandbox.start(outside_endpoints=[endpoint])
        with pytest.raises(dash_sandboxes.EndpointError, match="MODEL_URL"):
            sandbox.exec("wget -qO- $MODEL_URL")

        assert sandbox.exec("true").return_code == 0


def test_long_output_keeps_its_tail_with_a_warning(sandbox, caplog):
    result = sandbox.exec(f"head -c {64 * 1024**2} /dev/zero; echo end")

    assert (len(result.stdout), result.stdout[-4:]) == (64 * 1024**2, "end\n")
    assert "cut to its last 64 MiB" in caplog.text


def test_a_host_with_no_room_is_not_taken_for_a_missing_file(tmp_path, no_leftovers):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with PodmanSandbox(support.BUSYBOX) as sandbox:
        sandbox.start()
        sandbox.exec("head -c 2000000 /dev/zero >/report")
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
        try:
            with pytest.raises(EngineError, match="The host has no room"):
                sandbox.download("/report", tmp_path / "report")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_another_engines_config_is_refused():
    with pytest.raises(ConfigError, match="runs on Podman"):
        PodmanSandbox(dash_sandboxes.ApptainerConfig(image=support.BUSYBOX))


def test_on_the_hosts_network_an_endpoint_keeps_its_url(no_leftovers):
    url = "http://localhost:8000/v1"
    with PodmanSandbox(PodmanConfig(image=support.BUSYBOX, network="host")) as sandbox:
        sandbox.start(outside_endpoints=[OutsideEndpoint(url, "MODEL_URL")])

        assert sandbox.exec("echo $MODEL_URL").stdout == f"{url}\n"
        assert sandbox.resolve_outside_endpoint(url) == url


def test_a_failure_of_podman_is_raised_by_that_call_and_the_next(broken_podman, no_leftovers):
    with PodmanSandbox(support.BUSYBOX) as sandbox:
        sandbox.start()
        with broken_podman(), pytest.raises(EngineError, match="disk I/O error"):
            sandbox.exec("kill -9 $PPID")  # losing the channel makes us ask Podman why
        with pytest.raises(EngineError, match="disk I/O error"):
            sandbox.exec("true")


def test_a_command_that_breaks_its_own_sandbox_just_fails(sandbox):
    assert sandbox.exec("kill -9 $PPID").return_code == 137
    assert sandbox.exec("true").return_code == 0


async def test_the_documented_example():
    await run_documented("NeMo Evaluator 0.2.8")


@pytest.mark.slow
def test_force_build_rebuilds_and_a_new_start_is_a_new_sandbox(tmp_path, no_leftovers):
    dockerfile = tmp_path / "Dockerfile"
    dockerfile.write_text(f"FROM {support.BUSYBOX}\nRUN cat /proc/sys/kernel/random/uuid >/id\n")
    ids = []
    with PodmanSandbox(dockerfile) as sandbox:
        for force_build in (False, False, True):
            sandbox.start(force_build=force_build)
            ids.append(sandbox.exec("cat /id && rm /id").stdout)
            sandbox.stop()

    assert ids[0] == ids[1] != ids[2]
    assert all(ids)


@pytest.mark.slow
def test_a_container_that_its_command_stopped_fails_as_on_docker(tmp_path, no_leftovers):
    compose = tmp_path / "compose.yaml"
    compose.write_text(f"""
        services:
          default:
            image: {support.BUSYBOX}
            network_mode: none
            command: sh -c 'until [ -e /end ]; do sleep 0.1; done'
    """)
    with PodmanSandbox(compose) as sandbox:
        sandbox.start()

        assert sandbox.exec("touch /end; sleep 100").return_code == 137
        with pytest.raises(RuntimeError):  # which NeMo's scorers catch
            sandbox.download("/end", tmp_path / "end")
        assert not sandbox.is_running

        sandbox.start()
        assert sandbox.exec("test -e /end").return_code == 1


@pytest.mark.slow
def test_a_missing_image_is_an_error(no_leftovers):
    sandbox = PodmanSandbox("localhost/no-such-image")

    with pytest.raises(ImageError):
        sandbox.start()

    assert not sandbox.is_running


def test_an_oci_config_runs_on_oci(no_leftovers):
    with PodmanSandbox(dash_sandboxes.OciConfig(image=support.BUSYBOX)) as sandbox:
        sandbox.start()
        assert sandbox.exec("echo there").stdout == "there\n"
        assert support.oci_leftovers()
