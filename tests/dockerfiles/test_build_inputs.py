"""What makes a build another one."""

import os
import shutil
from dataclasses import replace

import pytest

from dash_sandboxes._errors import ConfigError
from dash_sandboxes._loading.build_inputs import fingerprint, stamp
from dash_sandboxes._model.project import Build, Secret

FILES = {
    "Dockerfile": """
        FROM a AS unused
        COPY unused /
        FROM a
        ARG NAME=wrong
        COPY src $NAME *.txt link /app/
        COPY --from=extra used /
        RUN --mount=source=mounted,target=/m true
    """,
    ".dockerignore": "**/*.pyc\n!src/kept.pyc\n",
    **dict.fromkeys(("src/a", "src/a.pyc", "src/kept.pyc", "named", "b.txt", "mounted"), "1"),
    **dict.fromkeys(("linked", "unused", "logs/one", "../extra/used", "../extra/other"), "1"),
    "../secret": "1",
}


def checkout(folder):
    context = folder / "context"
    for name, text in FILES.items():
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        (context / name).write_text(text)
    (context / "link").symlink_to("linked")
    return Build(
        context=str(context),
        dockerfile=str(context / "Dockerfile"),
        args={"NAME": "named"},
        additional_contexts={"extra": str(folder / "extra")},
        secrets=(Secret(name="key", file=str(folder / "secret")),),
    )


def identity(build):
    return stamp(build), fingerprint(build, None)


@pytest.mark.parametrize(
    "name",
    ["src/a", "src/new", "src/kept.pyc", "named", "c.txt", "mounted", "linked", "../extra/used"],
)
def test_a_file_that_is_read_counts_when_written_made_executable_or_removed(tmp_path, name):
    build, file = checkout(tmp_path), tmp_path / "context" / name
    for change in (lambda: file.write_text("22"), lambda: file.chmod(0o755), file.unlink):
        before, (recipe, files) = identity(build)
        change()
        assert stamp(build) != before
        assert fingerprint(build, None)[0] == recipe
        assert fingerprint(build, None)[1] != files


@pytest.mark.parametrize("name", ["src/a.pyc", "src/b.pyc", "unused", "logs/2", "../extra/other"])
def test_other_files_do_not_count(tmp_path, name):
    build = checkout(tmp_path)
    before = identity(build)
    (tmp_path / "context" / name).write_text("22")
    assert identity(build) == before


@pytest.mark.parametrize("name", ["Dockerfile", ".dockerignore", "../secret"])
def test_the_stamp_follows_the_files_beside_the_context(tmp_path, name):
    build = checkout(tmp_path)
    before = stamp(build)
    (tmp_path / "context" / name).write_text(FILES[name] + "\n# more")
    assert stamp(build) != before


@pytest.mark.parametrize(
    "text",
    ["FROM a\nCOPY $FROM_THE_IMAGE /", "FROM a AS on-s390x\nCOPY logs /\nFROM on-$TARGETARCH"],
)
def test_a_file_counts_if_the_image_or_the_host_may_choose_it(tmp_path, text):
    build = replace(checkout(tmp_path), dockerfile_inline=text)
    before = stamp(build)
    (tmp_path / "context/logs/two").touch()
    assert stamp(build) != before


def test_another_checkout_has_the_same_fingerprint(tmp_path):
    first, second = checkout(tmp_path / "first"), checkout(tmp_path / "second")
    for file in (tmp_path / "second").rglob("*"):
        file.chmod(0o700 if file.is_dir() else 0o600)
        os.utime(file, (1, 1))
    (tmp_path / "second/secret").write_text("another")
    assert fingerprint(first, None) == fingerprint(second, None)
    assert [len(digest) for digest in fingerprint(first, None)] == [32, 32]


def test_the_recipe_holds_what_shapes_the_image(tmp_path):
    build = checkout(tmp_path)
    builds = [
        build,
        replace(build, args={"NAME": "named", "MORE": ""}),
        replace(build, target="unused"),
        replace(build, labels={"a": "b"}),
        replace(build, dockerfile_inline="FROM b"),
        Build(context="https://example.invalid/a.git"),
        Build(context="https://example.invalid/b.git"),
    ]
    recipes = {fingerprint(each, on)[0] for each in builds for on in (None, "linux/arm64")}
    assert len(recipes) == 2 * len(builds)


@pytest.mark.parametrize("function", [stamp, lambda build: fingerprint(build, None)])
def test_a_missing_dockerfile_is_named(tmp_path, function):
    build = checkout(tmp_path)
    shutil.rmtree(build.context)
    with pytest.raises(ConfigError, match="context/Dockerfile"):
        function(build)
