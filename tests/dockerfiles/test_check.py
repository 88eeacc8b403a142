"""`check` names the line, the feature and the remedy, with no engine."""

import json
import re
import time

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from dash_sandboxes._cli import main
from dash_sandboxes._loading.dockerfiles.judging import review
from dash_sandboxes._loading.nodes import Node
from dash_sandboxes._model.project import Build
from tests import support
from tests.dockerfiles.cases import CASES


@pytest.fixture
def check(tmp_path):
    def run(text, name="Dockerfile"):
        if text is not None:
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        argv = ["check", "--json", str(tmp_path / name)]
        result = CliRunner().invoke(main, argv, catch_exceptions=False)
        [file] = json.loads(result.stdout)["files"]
        assert file["supported"] == (result.exit_code == 0) == (not file["errors"])
        return file

    return run


def told(faults):
    return "\n".join(f":{f['line']}: {f['message']}\n{f['suggestion']}" for f in faults)


@pytest.mark.parametrize("name", CASES)
def test_it_says_what_a_build_would(name, check, tmp_path):
    case = CASES[name]
    case.write(tmp_path, "base")
    service = {"build": {"context": ".", "secrets": ["tok"]}}
    project = {"services": {"default": service}, "secrets": {"tok": {"file": "a.txt"}}}
    file = check(json.dumps(project), "compose.yaml")
    assert file["supported"] == (not case.refusal or case.built_from < (99,))
    if case.refusal:
        assert re.search(case.refusal, told(file["errors"] or file["warnings"]))
    elif "--mount" not in case.dockerfile:
        assert not file["warnings"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("RUM x", "Did you mean 'RUN'"),
        ("COPY --chwon=1 . /", "Did you mean '--chown'"),
        ("COPY --chown . /", "--chown has no value"),
        ("COPY --link=maybe . /", "neither true nor false"),
        ("COPY --chmod=1 --chmod=2 . /", "given twice"),
        ("ENV --export A=b", "'--export' is not known"),
        ("ENV A", "NAME=value"),
        ("ENV A='b", "closing ' is missing"),
        ("ENV A=${B:1:2}", "no such form of a variable"),
        ("ARG =1", "a name is missing"),
        ("COPY .", "sources and then a destination"),
        ("COPY gone /", "'gone' is not in the build context"),
        ("COPY https://example.invalid/a /", "Use ADD"),
        ("COPY --from=$A a /", "no variable in `from`"),
        ("COPY --from=0 a /", "no earlier stage"),
        ("COPY --from=b --exclude=a x y /", "one plain source"),
        ("COPY --exclude=*file Docker* /", "only inside folders"),
        ("COPY [a /", "pattern is malformed"),
        ("ADD https://example.invalid/a.git#main /a", "Git repository"),
        ("ADD --keep-git-dir git@example.invalid:a/b /a", "Git repository"),
        ("ADD --unpack https://example.invalid/a.tgz /a", "no --unpack"),
        ("ADD --checksum=sha256:0 Dockerfile /a", "one URL"),
        ("RUN --device=a x", "never privileged"),
        ("RUN --network=host x", "build.network: host"),
        ("RUN --network=bridge x", "no such mode"),
        ("RUN --mount=type=volume,dst=/a x", "no such type"),
        ("RUN --mount=type=cache x", "has no target"),
        ("RUN --mount=dst=/a,relabel=shared x", "no option 'relabel'"),
        ("RUN --mount=type=cache,dst=/a,uid=me x", "malformed `uid`"),
        ("RUN --mount=type=cache,dst=/a,from=b x", "does not fill a cache"),
        ("RUN --mount=src=gone,dst=/a x", "the source of --mount is not in"),
        ("RUN --mount=type=ssh,required x", "no SSH agent"),
        ("RUN --mount=type=secret,id=a,required=true x", "required secret"),
        ("RUN <<E\nx", "never ends"),
        ("RUN cat << E\nx\n  E", "no space before or after"),
        ("COPY <<../E /a\n../E", "named like a path"),
        ('CMD ["a", 1]', "more than strings"),
        ("SHELL bash -c", "JSON list"),
        ("HEALTHCHECK --interval=5 CMD x", "not a duration"),
        ("HEALTHCHECK x", "CMD and a command"),
        ("ONBUILD FROM b", "cannot be a trigger"),
        ("ONBUILD RUN <<E\nx\nE", "one plain line"),
        ("VOLUME []", "a path is empty"),
        ("FROM ${NOT_SET:?}", "NOT_SET is required"),
        ("FROM Ubuntu", "not the name of an image"),
        ("FROM $NOT_SET", "name is empty"),
        ("FROM b # why", "on a line of its own"),
    ],
)
def test_a_refusal(line, words, check):
    errors = check(f"FROM a\n\n{line}\n")["errors"]
    assert [error["line"] for error in errors] == [3]
    assert words in told(errors)


@pytest.mark.parametrize(
    ("directive", "is_supported"),
    [
        ("# syntax=docker/dockerfile:1", True),
        ("#Syntax = docker.io/docker/dockerfile:1.7-labs\n# check=skip=all", True),
        ("# a comment\n# syntax=other/frontend", True),
        ("# syntax=other/frontend", False),
        ("#!/bin/build\n# syntax=docker/dockerfile-plus", False),
        ("# escape=x", False),
    ],
)
def test_directives(directive, is_supported, check):
    assert check(f"{directive}\nFROM a")["supported"] == is_supported


def test_what_only_the_image_knows_is_let_through(check):
    assert check("FROM a\nCOPY --chmod=$MODE ${FILE:?} ${DIR%/*}/\nVOLUME $DIR")["supported"]


def test_a_stage_that_is_not_needed_is_not_judged(check):
    assert check("FROM a\nCOPY --chmod=+x gone /\nFROM b")["supported"]


@pytest.mark.parametrize("growth", ["ARG A=$A$A", "ENV A=${A//?/$A}", "ENV A=$A$A B=${A/*a*a*b/}"])
@pytest.mark.parametrize("form", ["ARG A=aa\n{}FROM a:$A", "FROM a\nARG A=aa\n{}"])
def test_variables_that_multiply_are_refused_at_once(growth, form, check):
    growth = growth.replace("ENV", "ARG") if form.startswith("ARG") else growth
    started = time.process_time()
    assert "multiply each other" in told(check(form.format(f"{growth}\n" * 60))["errors"])
    assert time.process_time() - started < 5


def test_files_as_people_save_them(check):
    text = "# caf\xe9\nFROM a\nRUN <<E\nx\nE\nRUN a \\\n b\nRUN --network=none x"
    clean = check(text)
    assert [warning["line"] for warning in clean["warnings"]] == [8]
    for data in (text.encode("utf-8-sig"), text.encode("latin-1"), text.replace("\n", "\r\n")):
        assert check(data) == clean
    assert "not UTF-8" in told(check(text.encode("utf-16"))["errors"])
    assert "carriage return" in told(check(text.replace("\n", "\r"))["errors"])


def test_an_ignore_file_that_cannot_serve_is_named(check, tmp_path):
    (tmp_path / ".containerignore").write_text("solution")
    assert "hides nothing" in told(check("FROM a\nCOPY . /")["warnings"])
    assert "hides it" in told(check("FROM a\nCOPY solution /", "Containerfile")["errors"])
    for data, words in (("a".encode("utf-16"), "not UTF-8"), (b"a\n[b\n", ":2: a pattern")):
        (tmp_path / ".dockerignore").write_bytes(data)
        errors = check(None)["errors"]
        assert (errors[0]["file"], words in told(errors)) == (str(tmp_path / ".dockerignore"), True)


def test_an_inline_dockerfile_is_read_and_no_argument_is_shown(check):
    build = {"dockerfile_inline": "FROM a\nARG K\nCOPY --chmod=$$K $$K /", "args": {"K": "hunter2"}}
    errors = check(json.dumps({"services": {"default": {"build": build}}}), "c.yaml")["errors"]
    assert [each["key"] for each in errors] == [
        "services.default.build.dockerfile_inline, line 3"
    ] * 2
    assert "hunter2" not in json.dumps(errors)


def test_an_argument_from_a_sample_is_waited_for(check):
    check("FROM a\nARG FILE\nCOPY $FILE /")
    build = {"context": ".", "args": {"FILE": "${SAMPLE_METADATA_FILE}"}}
    assert check(json.dumps({"services": {"default": {"build": build}}}), "c.yaml")["supported"]


def test_a_remote_context_is_warned_of(check):
    file = check("services: {default: {build: 'https://example.invalid/a.git'}}", "c.yaml")
    assert "cannot read a Dockerfile in a remote context" in told(file["warnings"])


def test_public_dockerfiles_lack_only_files_and_arguments():
    files = sorted((support.dev_cache() / "catalogue").rglob("Dockerfile"))
    assert len(files) > 100
    output = CliRunner().invoke(main, ["check", "--json", *map(str, files)]).stdout
    errors = [error for file in json.loads(output)["files"] for error in file["errors"]]
    assert [each for each in errors if " is missing: " not in each["message"]] == []


PIECES = [
    *("\nFROM a", "\nRUN ", "\nCOPY ", "\nADD ", "\nENV ", "\nARG ", "\nONBUILD ", "\nVOLUME "),
    *("\nHEALTHCHECK ", "--from=", "--mount=", "--exclude=", "--parents ", "type=secret", "dst=/a"),
    *("<<E", "\nE\n", "${A", "$A", "A=", *"\\\n# \"'[]{}*/%:-,!\x0c\xa0"),
]


@pytest.mark.fuzz
@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_any_text_gets_a_verdict_with_its_place(tmp_path_factory, text):
    context = tmp_path_factory.getbasetemp() / "empty"
    context.mkdir(exist_ok=True)
    verdict = review(f"FROM a{text}", Node(None, "file"), Build(context=str(context)))
    assert all(fault.node.line and fault.remedy for fault in verdict.report.faults)
