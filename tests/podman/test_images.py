"""Finding, pulling and building images. The registry is one of our own, on loopback."""

import asyncio
import functools
import shutil

import pytest

from dash_sandboxes._errors import ConfigError, EngineError, ImageError, UnsupportedError
from dash_sandboxes._model import image_names
from dash_sandboxes._model.project import Build, Project, Secret, Service
from tests import support
from tests.podman.support import (
    IS_REMOTE,
    KIND,
    build_project,
    inspected,
    leftovers,
    local,
    one_service,
    podman,
    prepared,
    running,
    subcommands,
    unique,
)
from tests.support.registry import serve_registry

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("python", ["localhost/python:latest", "docker.io/library/python:latest"]),
        ("org/name:1.0", ["localhost/org/name:1.0", "docker.io/org/name:1.0"]),
        ("docker.io/python:3", ["docker.io/library/python:3"]),
        ("index.docker.io/org/name", ["docker.io/org/name:latest"]),
        ("localhost/name", ["localhost/name:latest"]),
        ("host:5000/name", ["host:5000/name:latest"]),
        (f"ghcr.io/a/b:tag@{DIGEST}", [f"ghcr.io/a/b@{DIGEST}"]),
        (DIGEST, ["a" * 64]),
    ],
)
def test_names_mean_what_they_do_under_docker(written, meant):
    assert image_names.spellings(written) == meant


@pytest.mark.parametrize("written", ["", "Python", "--help", "a b", "docker-archive:/x.tar", "/x"])
def test_other_names_are_refused(written):
    with pytest.raises(ImageError, match="is not the name of an image"):
        image_names.spellings(written)


@pytest.fixture(scope="module")
def registry(tmp_path_factory, private_network):
    folder = tmp_path_factory.mktemp("registry")
    with serve_registry(folder) as port, pytest.MonkeyPatch.context() as patch:
        address = f"127.0.0.1:{port}"
        # Docker Hub's names lead here, as they would to a mirror. The search list is a trap.
        (folder / "registries.conf").write_text(
            f'unqualified-search-registries = ["{address}"]\nshort-name-mode = "enforcing"\n'
            f'[[registry]]\nprefix = "docker.io"\nlocation = "{address}/hub"\ninsecure = true\n'
        )
        patch.setenv("CONTAINERS_REGISTRIES_CONF", str(folder / "registries.conf"))
        # No test may try the real Docker Hub, and conda-forge's build ignores that variable.
        if f"{address}/hub" not in podman("info", "--format=json").stdout:
            assert KIND.endswith("-5"), "Podman did not take the test's registries.conf"
            pytest.skip("this Podman cannot be pointed at a mirror of our own")
        yield f"{address}/hub"


def publish(registry, name, tmp_path, mark="published"):
    """Put a variant of the test image in the registry alone, and give its digest."""
    (tmp_path / "Published").write_text(f"FROM {support.BUSYBOX}\nENV MARK={mark} NAME={name}\n")
    image = podman("build", "-q", "-f", tmp_path / "Published", tmp_path).stdout.split()[-1]
    digest = tmp_path / "digest"
    podman("push", "--tls-verify=false", "--digestfile", digest, image, f"{registry}/{name}")
    podman("rmi", image)
    return digest.read_text()


@local
async def test_many_samples_pull_a_short_name_once_with_progress(registry, tmp_path, commands):
    name, shown = unique("org/name"), []
    publish(registry, name, tmp_path)
    project = one_service(image=name)
    await asyncio.gather(*(prepared(project, progress=shown.append) for _ in range(20)))
    async with running(project) as sample:
        assert await sample.out("echo $MARK") == "published"
    assert [line for line in commands() if line.startswith("pull")] == [
        f"pull docker.io/{name}:latest"
    ]
    assert shown[0] == f"Pulling docker.io/{name}:latest"
    assert len(shown) > 1


@local
async def test_a_local_image_comes_first_unless_the_policy_is_always(registry, tmp_path):
    name = unique()
    publish(registry, f"library/{name}", tmp_path)
    podman("tag", support.BUSYBOX, f"localhost/{name}")
    for policy, mark in (("missing", ""), ("always", "published")):
        async with running(one_service(image=name, pull_policy=policy)) as sample:
            assert await sample.out("echo $MARK") == mark


@local
async def test_from_takes_short_names_arguments_and_digests(registry, tmp_path):
    name = unique("org/base")
    digest = publish(registry, f"{name}:2", tmp_path, "pinned")
    publish(registry, f"{name}:2", tmp_path, "moved")
    dockerfile = f"""
        ARG OWNER=wrong
        FROM never/needed AS unused
        FROM ${{OWNER}}/{name.partition("/")[2]}:2@{digest} AS Base
        FROM Base
        COPY --from={name}:2 /etc/passwd /copied
    """
    async with running(build_project(tmp_path, dockerfile, args={"OWNER": "org"})) as sample:
        assert await sample.out("echo $MARK; head -c 4 /copied") == "pinned\nroot"


@local
async def test_an_image_of_another_registry_is_never_taken_for_a_short_name(registry):
    name = unique()
    podman("tag", support.BUSYBOX, f"elsewhere.invalid/{name}")
    with pytest.raises(ImageError, match=f"Could not pull docker.io/library/{name}") as raised:
        await prepared(one_service(image=name))
    assert "images import" in raised.value.remedy


@local
async def test_a_name_that_is_given_to_another_image_follows_it(tmp_path):
    name = f"localhost/{unique()}"
    for mark in ("first", "second"):
        (tmp_path / "Dockerfile").write_text(f"FROM {support.BUSYBOX}\nENV MARK={mark}\n")
        podman("build", "--tag", name, tmp_path)
        async with running(one_service(image=name)) as sample:
            assert await sample.out("echo $MARK") == mark


async def test_missing_images_are_listed_together_and_never_pulled(commands):
    build = Build(context="/not/used")
    services = {
        "default": Service(name="default", image="absent-one", build=build),
        "other": Service(name="other", image="absent-two", pull_policy="never"),
        "third": Service(name="third", image=support.BUSYBOX, platform="linux/s390x"),
        "fourth": Service(name="fourth", build=build),
    }
    with pytest.raises(ImageError, match=r"(?s)absent-one.*absent-two.*s390x.*'fourth' has no"):
        await prepared(Project(services=services), "never")
    assert not {"pull", "build"} & set(subcommands(commands()))


async def test_prebuilt_uses_the_image_and_builds_nothing():
    project = one_service(image=support.BUSYBOX, build=Build(context="/not/there"))
    async with running(project, "never") as sample:
        await sample.out("true")
    with pytest.raises(ConfigError, match="/not/there/Dockerfile"):
        await prepared(project)


async def test_a_build_runs_once_with_dockers_format_and_every_option(tmp_path, commands):
    dockerfile = """
        FROM --platform=$BUILDPLATFORM BUSYBOX AS wanted
        SHELL ["/bin/sh", "-c", "echo \\"$0\\" >> /shell; eval \\"$0\\""]
        ARG TOKEN
        RUN --mount=type=secret,id=key echo "$TOKEN" $(cat /run/secrets/key) > /seen
        COPY . /context
        COPY --from=extra file /extra
        ENV DROPPED=1 TERM=vt100
        WORKDIR /app
        USER agent
        HEALTHCHECK --interval=10m CMD touch /tmp/checked
        ENTRYPOINT ["/bin/sh", "-c", "echo \\"$0 $*\\" > /tmp/argv; exec \\"$0\\" \\"$@\\""]
        FROM wanted
        RUN false
    """
    for name in ("kept", "ignored", "file"):
        (tmp_path / name).write_text(name)
    (tmp_path / ".dockerignore").write_text("ignored\n")
    tag = unique()
    options = {
        "target": "wanted",
        "args": {"TOKEN": "a secret token"},
        "secrets": (Secret(name="key", target="key", content="k3y"),),
        "additional_contexts": {"extra": str(tmp_path)},
        "labels": {"made": "here"},
        "tags": (tag,),
    }
    build = build_project(tmp_path, dockerfile, **options).services["default"].build
    platform = f"linux/{inspected(support.BUSYBOX)['Architecture']}"
    project = one_service(build=build, platform=platform, unset_environment=("DROPPED",))
    if KIND == "remote-4":
        with pytest.raises(UnsupportedError, match=r"build\.secrets"):
            await prepared(project)
        return
    await asyncio.gather(*(prepared(project) for _ in range(5)))
    async with running(project) as sample:
        assert await sample.out("cat /seen /extra") == "a secret token k3y\nfile"
        assert await sample.out("ls /context | xargs") == "Dockerfile file kept"
        assert await sample.out("pwd; id -un; echo $TERM ${DROPPED-no}") == "/app\nagent\nvt100 no"
        assert await sample.out("cat /tmp/argv") == "tail -f /dev/null"
        await sample.out("test -s /shell -a -e /tmp/checked")
    assert inspected(tag)["Labels"]["made"] == "here"
    assert subcommands(commands()).count("build") == 1 + IS_REMOTE  # its triggers
    assert "secret token" not in "".join(commands())


async def test_only_a_forced_build_passes_over_the_cache(tmp_path):
    project = build_project(tmp_path, "FROM BUSYBOX\nRUN cat /proc/sys/kernel/random/uuid > /id")
    seen = []
    for mode in ("auto", "auto", "force"):
        (tmp_path / "Dockerfile").touch()
        async with running(project, mode) as sample:
            seen.append(await sample.out("cat /id"))
    assert seen[0] == seen[1] != seen[2]


@local
async def test_heredocs_build(tmp_path):
    dockerfile = """\
        # syntax=docker/dockerfile:1
        FROM BUSYBOX
        ENV WORD=expanded
        RUN <<EOF
        # a comment, and a line that is no instruction:
        echo "FROM $WORD" > /one
        EOF
        RUN cat <<'A' > /two && cat <<-B >> /two
        $WORD
        A
        \t$WORD
        \tB
        RUN <<EOF
        #!/bin/awk -f
        BEGIN { print "awk" > "/three" }
        EOF
        COPY --chmod=755 <<'EOF' /bin/four
        echo "$0"
        EOF
    """
    async with running(build_project(tmp_path, dockerfile)) as sample:
        assert (await sample.out("cat /one /two /three; /bin/four")).splitlines() == [
            "FROM expanded",
            "$WORD",
            "expanded",
            "awk",
            "/bin/four",
        ]


async def test_a_failed_build_shows_the_end_of_its_log_and_leaves_nothing(tmp_path):
    before = leftovers()
    dockerfile = 'FROM BUSYBOX\nARG KEY\nRUN seq 500; echo "refused $KEY"; exit 3'
    with pytest.raises(
        ImageError, match=r"(?s)500\nrefused \$\{KEY\}.*Correct .*Dockerfile"
    ) as raised:
        await prepared(build_project(tmp_path, dockerfile, args={"KEY": "hunter2hunter2"}))
    assert "\n100\n" not in str(raised.value)
    assert leftovers() == before


@local
async def test_a_build_ends_only_when_all_who_wait_for_it_are_cancelled(tmp_path):
    project = build_project(tmp_path, "FROM BUSYBOX\nRUN while echo tick; do sleep 0.1; done")
    before, ticks = leftovers(), asyncio.Queue()

    async def next_tick():
        while await asyncio.wait_for(ticks.get(), 120) != "tick":
            pass

    show = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, ticks.put_nowait)
    first, second = (asyncio.create_task(prepared(project, progress=show)) for _ in "12")
    await next_tick()
    first.cancel()
    for _ in range(ticks.qsize() + 3):
        await next_tick()
    second.cancel()
    await asyncio.wait([first, second])
    assert leftovers() == before


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (None, "not installed.*\nInstall Podman"),
        ("echo 'Error: no space left' >&2; exit 125", "does not work: no space left\n.*doctor"),
        ("echo 'Emulate Docker CLI'", "something other than JSON"),
        ("echo '{}'", "cannot read"),
    ],
)
async def test_a_missing_or_broken_podman_is_one_clear_error(tmp_path, monkeypatch, script, words):
    if script:
        (tmp_path / "podman").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "podman").chmod(0o755)
    # Either would be named as the likely cause.
    (tmp_path / "newuidmap").symlink_to(shutil.which("newuidmap"))
    monkeypatch.delenv("CONTAINER_HOST", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(EngineError, match=words):
        await prepared(one_service())
