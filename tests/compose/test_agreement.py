"""Seeded random input means to us what it means to `docker compose config`."""

import json
import random

import pytest

from dash_sandboxes._errors import ConfigError
from dash_sandboxes._loading.compose import examine, load_file
from tests import support
from tests.compose.generated import Generator
from tests.compose.oracle import assert_agrees, compose_config

pytestmark = pytest.mark.fuzz

TEMPLATE_PIECES = [*"${}}}A1_:-+?\\'\"é \n", "$$", "${", "$A", "$E", "$U", "${A}", "${U}", "${Q}"]
TEMPLATE_PIECES += ["${" + name + sign for name in "AEU" for sign in ("-", ":-", "+", ":+", ":?")]
TEMPLATE_PIECES += ["${E?", "${U?", "}", "}", "}"]
COMMAND_PIECES = [*"ab2 \t\n'\"\\;&|<>#=é", " ", " ", "$$(", "(", ")", "`", "\\n", "\\t"]
ENV_PIECES = [*"ab'\"\\#=: \té", " #", "$A", "${U:-x}", "$$", "\\n", "\\$", '\\"', "\\'", "$K0"]
VARIABLES = {"A": "a", "E": "", "Q": "'$A\" ${U:-}\n}"}


@pytest.fixture
def rng(monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    return random.Random(support.FUZZ_SEED)


def strings(rng, pieces, count):
    return ["".join(rng.choices(pieces, k=rng.randint(1, 7))) for _ in range(count)]


@pytest.mark.parametrize("round", range(support.fuzz_rounds(40)))
def test_generated_projects(round, tmp_path, monkeypatch):
    rng = random.Random(f"{support.FUZZ_SEED} {round}")
    monkeypatch.setenv("COMPOSE_PROFILES", rng.choice(["", "debug"]))
    path = Generator(rng, tmp_path).project()
    config = compose_config(path)
    assert config is not None
    assert_agrees(load_file(path), config)


def compare(cases, write_cases):
    """What we accept is compared in one file. What we refuse takes a run of Compose each."""
    accepted, refused = [], []
    for case in cases:
        (accepted if examine(write_cases([case])).project else refused).append(case)
    assert len(accepted) > len(cases) / 10
    for start in range(0, len(accepted), 200):
        path = write_cases(accepted[start : start + 200])
        config = compose_config(path)
        assert config, [c for c in accepted if not compose_config(write_cases([c]))]
        assert_agrees(load_file(path), config)
    return refused[: support.fuzz_rounds(12)]


def services(keys):
    named = {f"s{index}": {"image": "a"} | one for index, one in enumerate(keys)}
    return json.dumps({"services": named | {"default": {"image": "a"}}})


def test_interpolation(rng, write):
    def write_cases(templates):
        return write(services({"environment": {"V": template}} for template in templates))

    refused = compare(strings(rng, TEMPLATE_PIECES, support.fuzz_rounds(800)), write_cases)
    assert refused
    assert [case for case in refused if compose_config(write_cases([case]))] == []


def test_commands(rng, write):
    def write_cases(commands):
        return write(services({"command": command} for command in commands))

    refused = compare(strings(rng, COMMAND_PIECES, support.fuzz_rounds(400)), write_cases)
    assert refused
    assert [case for case in refused if compose_config(write_cases([case]))] == []


def test_env_files(rng, write):
    def write_cases(texts):
        for index, text in enumerate(texts):
            write(text.encode(), f"{index}.env")
        return write(services({"env_file": f"{index}.env"} for index in range(len(texts))))

    def line(index):
        quote = rng.choice(["", "", "'", '"'])
        start = rng.choice(["K{}=", "export K{}=", " K{} = ", "K{}: "]).format(index)
        return f"{start}{quote}{strings(rng, ENV_PIECES, 1)[0]}{quote}\n"

    refused = compare([line(0) + line(1) for _ in range(support.fuzz_rounds(400))], write_cases)
    assert refused
    for case in refused:
        # After a closing quote, Compose takes ":x" or "=x" as a variable with no name.
        if config := compose_config(write_cases([case])):
            assert "" in config["services"]["s0"]["environment"], case


def test_a_value_is_never_expanded_again(rng, write):
    path = write(services([{"environment": ["V=<${U:-${SAMPLE_METADATA_X}}>"]}]))
    for value in strings(rng, TEMPLATE_PIECES, support.fuzz_rounds(300)):
        project = load_file(path, metadata={"x": value})
        assert project.services["s0"].environment == {"V": f"<{value}>"}


def test_damaged_files_give_our_error_or_a_project(rng, tmp_path):
    pieces = [b"", b"\t", b": ", b"- ", b"&a ", b"*a", b"!reset ", b"!override ", b"\n", b"\xff"]
    pieces += [b"[", b"{}", b"[]", b"null", b"$", b"<<: ", b"\0", b"-1", b'"', b"\\ud800"]
    refused = 0
    for _ in range(support.fuzz_rounds(10)):
        path = Generator(rng, tmp_path).project()
        for _ in range(15):
            file = rng.choice(sorted(tmp_path.rglob("*.*")))
            whole = file.read_bytes()
            at = rng.randrange(len(whole))
            file.write_bytes(whole[:at] + rng.choice(pieces) + whole[at + rng.randrange(4) :])
            try:
                load_file(path)
            except ConfigError as error:
                assert error.file and error.remedy
                refused += 1
            file.write_bytes(whole)
    assert refused
