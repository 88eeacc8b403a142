"""A Dockerfile gives what Docker gives, or a refusal."""

import functools
import http.server
import os
import re
import shutil
import threading

import pytest

from dash_sandboxes._errors import ConfigError, ImageError, UnsupportedError
from dash_sandboxes._model.project import Build, Secret
from tests import support
from tests.dockerfiles.cases import CASES, Case
from tests.podman.support import (
    IS_REMOTE,
    KIND,
    build_project,
    inspected,
    local,
    one_service,
    podman,
    prepared,
    running,
    subcommands,
    unique,
)

# What a server does not tell its client.
ON_A_SERVER = {"shell": "Repeat its SHELL line", "onbuild-of-an-image": "has ONBUILD triggers"}


def podmans_version():
    return tuple(map(int, re.findall(r"\d+", podman("--version").stdout)))


async def built(project, script):
    async with running(project) as sample:
        return await sample.out(script)


@pytest.mark.parametrize(
    "name", [pytest.param(k, marks=[pytest.mark.slow] * v.is_slow) for k, v in CASES.items()]
)
async def test_dockers_result_or_a_refusal(name, tmp_path):
    case, tag = CASES[name], f"localhost/{unique()}"
    if case.base:
        await prepared(build_project(tmp_path, case.base, tags=(f"{tag}-base",)))
    context = case.write(tmp_path / "context", f"{tag}-base")
    uses_secret = "type=secret" in case.dockerfile
    build = Build(
        context=str(context),
        args=case.args,
        tags=(tag,),
        network=None if "--network" in case.dockerfile else "none",
        secrets=(Secret(name="tok", file=str(context / "a.txt")),) * uses_secret,
    )
    refusal = case.refusal if podmans_version() < case.built_from else ""
    if IS_REMOTE:
        refusal = ON_A_SERVER.get(name, refusal)
        refusal = r"build\.secrets" if uses_secret and KIND == "remote-4" else refusal
    if refusal:
        with pytest.raises((ConfigError, UnsupportedError), match=refusal):
            await prepared(one_service(build=build))
        return
    if name == "dockerenv" and IS_REMOTE:
        pytest.skip("a container on a server has no such file")
    assert await built(one_service(build=build), case.script) == case.right
    config = inspected(tag)["Config"]
    assert {key: config.get(key) for key in case.config} == case.config
    assert (context / "a.txt").read_text() == "hi\n"


@pytest.mark.parametrize(
    "dockerfile",
    [
        "RUN --mount=source=a.txt,target=/dev/a cp /dev/a /out",
        pytest.param("COPY a.txt /out", marks=pytest.mark.slow),
        pytest.param(
            "FROM scratch AS a\nCOPY a.txt /\nFROM BUSYBOX\nRUN --mount=from=a,dst=/m cp /m/* /out",
            marks=pytest.mark.slow,
        ),
    ],
)
async def test_a_changed_file_is_built_again_and_no_other(dockerfile, tmp_path, commands):
    Case(dockerfile, "", "").write(tmp_path)
    project = one_service(build=Build(context=str(tmp_path), network="none"))
    assert await built(project, "cat /out") == "hi"
    builds = subcommands(commands()).count("build")
    (tmp_path / "log").touch()
    await prepared(project)
    assert subcommands(commands()).count("build") == builds
    (tmp_path / "a.txt").write_text("ho\n")
    assert await built(project, "cat /out") == "ho"


@pytest.mark.slow
async def test_a_fresh_copy_of_the_context_meets_podmans_cache(tmp_path):
    dockerfile = "WORKDIR /app\nCOPY . .\nRUN head -c 16 /dev/urandom | od -x > /random"
    said = []
    for folder in (tmp_path / "one", tmp_path / "two"):
        Case(dockerfile, "", "", {"src/m.py": "1"}).write(folder)
        os.utime(folder / "src/m.py", (1_000_000_000, 1_000_000_000))
        project = one_service(build=Build(context=str(folder), network="none"))
        said.append((await built(project, "stat -c %Y src/m.py; cat /random")).splitlines())
    assert said[0][0] == "1000000000"
    assert said[0] == said[1]


@pytest.mark.slow
@pytest.mark.skipif(IS_REMOTE, reason="triggers are refused there")
async def test_a_file_that_only_a_trigger_reads_is_built_again(tmp_path):
    base = f"localhost/{unique()}"
    await prepared(build_project(tmp_path, "FROM BUSYBOX\nONBUILD COPY f /", tags=(base,)))
    project = build_project(tmp_path, f"FROM {base}")
    for text in ("first", "second", "third"):
        (tmp_path / "f").write_text(text)
        assert await built(project, "cat /f") == text


@pytest.mark.slow
async def test_the_cache_follows_arguments_and_labels(tmp_path):
    dockerfile, tag = "FROM BUSYBOX\nARG V\nCOPY Dockerfile /$V\nENV E=$V", unique()
    for value in ("one", "two"):
        options = {"args": {"V": value}, "labels": {"v": value}, "tags": (tag,)}
        project = build_project(tmp_path, dockerfile, **options)
        assert await built(project, f"echo $E; ls /{value}") == f"{value}\n/{value}"
        assert inspected(tag)["Labels"]["v"] == value


@pytest.mark.slow
@pytest.mark.parametrize("form", ["linux/{kernel}", "linux/{name}/{first}", "linux"])
async def test_the_target_platform_has_dockers_spelling(form, tmp_path):
    name = inspected(support.BUSYBOX)["Architecture"]
    first = {"amd64": "v1", "arm64": "v8"}[name]
    platform = form.format(kernel=os.uname().machine, name=name, first=first)
    said = "$TARGETPLATFORM,$TARGETARCH,$TARGETVARIANT"
    dockerfile = f"ARG TARGETPLATFORM TARGETARCH TARGETVARIANT\nRUN echo {said} > /out"
    Case(dockerfile, "", "").write(tmp_path)
    project = one_service(build=Build(context=str(tmp_path), network="none"), platform=platform)
    assert await built(project, "cat /out") == f"linux/{name},{name},"


@pytest.mark.slow
async def test_named_contexts_stand_for_images_and_stages(tmp_path):
    extra = Case("", "", "", {".dockerignore": "Dockerfile\n.*"}).write(tmp_path / "extra")
    dockerfile = """
        FROM never/pulled AS replaced
        RUN false
        FROM alias:latest
        COPY --from=replaced . /extra
    """
    contexts = {"replaced": str(extra), "alias": f"docker-image://{support.BUSYBOX}"}
    project = build_project(tmp_path, dockerfile, additional_contexts=contexts)
    assert await built(project, "ls -A /extra") == "a.txt"


@pytest.mark.slow
async def test_files_that_would_overwrite_each_other_make_no_folder(tmp_path):
    project = build_project(tmp_path, "FROM BUSYBOX\nCOPY Dockerfile other /new")
    (tmp_path / "other").touch()
    with pytest.raises(ImageError, match=r"(?s)failed at line 2.*not a directory"):
        await prepared(project)


@pytest.fixture
def served(tmp_path, private_network):
    """The URL of a folder that holds a.txt, and context.tar with a Dockerfile that copies it."""
    context = Case("COPY a.txt /out", "", "").write(tmp_path / "served")
    shutil.move(shutil.make_archive(tmp_path / "context", "tar", context), context)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=context)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
async def test_a_download_is_added_and_its_checksum_is_never_ignored(served, tmp_path):
    project = build_project(tmp_path, f"FROM BUSYBOX\nADD {served}/a.txt?x=1&y /d/out")
    assert await built(project, "cat /d/out; stat -c %a /d/out") == "hi\n600"
    dockerfile = f"FROM BUSYBOX\nADD --checksum=sha256:{'0' * 64} {served}/a.txt /"
    with pytest.raises((ImageError, UnsupportedError), match=r"needs Podman 5|unexpected.*digest"):
        await prepared(build_project(tmp_path, dockerfile))


@pytest.mark.slow
@local
@pytest.mark.parametrize("inline", [None, f"FROM {support.BUSYBOX}\nCOPY a.txt /out"])
async def test_a_remote_context_is_built_with_a_warning(served, inline, caplog):
    build = Build(context=f"{served}/context.tar", dockerfile_inline=inline)
    assert await built(one_service(build=build), "cat /out") == "hi"
    assert "remote context" in caplog.text


async def test_a_failure_names_its_line_and_no_argument(tmp_path):
    dockerfile = "FROM BUSYBOX\nARG KEY\nENV A=$KEY B=${KEY#pre}\n\nCOPY --chown=$KEY . /$KEY"
    project, shown = build_project(tmp_path, dockerfile, args={"KEY": "prehunter2'\"x"}), []
    with pytest.raises(ImageError, match="failed at line 5") as raised:
        await prepared(project, progress=shown.append)
    assert any("STEP" in line for line in shown)
    assert "hunter2" not in "".join([*shown, str(raised.value)])


async def test_a_refusal_comes_before_the_base_image_is_sought(tmp_path, commands):
    with pytest.raises(ConfigError, match=r"Dockerfile:2: RUN: --security is refused"):
        await prepared(build_project(tmp_path, "FROM never/pulled\nRUN --security=insecure true"))
    assert not {"pull", "build"} & set(subcommands(commands()))
    # A bundle may have brought the result, so that alone is looked for.
    sought = [each.split()[-1] for each in commands() if each.startswith("image ")]
    assert all(name.startswith("localhost/dash-sandboxes-") for name in sought)
