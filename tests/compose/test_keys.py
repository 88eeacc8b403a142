"""Each key of the specification is honoured, has no effect, or is refused by name."""

import dataclasses
import json
import re
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from dash_sandboxes._cli import main
from dash_sandboxes._errors import ConfigError
from dash_sandboxes._loading.compose import load_file, load_mapping
from dash_sandboxes._loading.compose.allowing import EXTENSIONS
from dash_sandboxes._loading.compose.documents import parse_yaml
from tests import support
from tests.compose import key_reference as reference

HERE = Path(__file__).parent
KEYS = dict(reference.all_keys())
# A request's capabilities are only checked; test_faults.py covers that.
ONLY_CHECKED = re.compile(r"\[\]\.capabilities$")


@pytest.fixture
def every_key(write, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    write("TAG='7'\n", "other.env")
    write("services: {included: {image: 'part:${TAG:-0}', volumes: ['./p:/p:ro']}}", "part.yaml")
    for name in ("data", "p", "elsewhere/p", "app/file"):
        write("", name)
    write("FROM scratch AS last", "Other.Dockerfile")
    return write((HERE / "every_key.yaml").read_bytes())


def with_status(status):
    return [path for path, key in KEYS.items() if key.status == status]


def holders(data, path):
    """The mappings in `data` that a key with this path would be in."""
    found = [data]
    for step in re.findall(r"\[\]|[^.\[]+", path)[:-1]:
        if step == "[]":
            found = [item for one in found for item in one]
        elif step == "*":
            found = [item for one in found for item in one.values()]
        else:
            found = [one[step] for one in found if isinstance(one, dict) and step in one]
    return [one for one in found if isinstance(one, dict)]


def data_of(path):
    return parse_yaml(path.read_text(), str(path))[0][0].plain()


def test_the_table_has_every_key_in_composes_own_schema():
    program = support.conda_tool("compose", "docker-compose").read_bytes()
    start = program.rindex(b"{", 0, program.index(b'"$id": "compose_spec.json"'))
    text = program[start : start + 500_000].decode(errors="replace")
    schema = json.JSONDecoder().raw_decode(text)[0]

    def paths(node, path):
        if "$ref" in node:
            _, section, name = node["$ref"].split("/")
            yield from paths(schema[section][name], path)
        for option in node.get("oneOf", ()):
            yield from paths(option, path)
        if "items" in node:
            yield from paths(node["items"], f"{path}[]")
        for pattern, child in node.get("patternProperties", {}).items():
            if pattern != "^x-":
                yield from paths(child, f"{path}.*")
        for name, child in node.get("properties", {}).items():
            yield (inner := f"{path}.{name}".lstrip("."))
            if inner in KEYS and KEYS[inner].status == "honoured" and name != "external":
                yield from paths(child, inner)

    specified = set(paths(schema, ""))
    assert len(specified) > 200
    assert specified == {path for path in KEYS if not re.search(r"(^|\.)x-", path)}


@pytest.mark.parametrize("path", [p for p in with_status("honoured") if not ONLY_CHECKED.search(p)])
def test_an_honoured_key_changes_the_result(path, every_key):
    data, name = data_of(every_key), path.rpartition(".")[2]
    if (top := path.partition(".")[0]) in EXTENSIONS:  # a file may have only one of these
        data[top] = {"allow_domains": ["pypi.org"], "allow_entities": ["host"]}
    whole = load_mapping(data, base=every_key.parent)
    setting = [holder for holder in holders(data, path) if name in holder]
    assert setting, "add the key to every_key.yaml"
    for holder in setting:
        del holder[name]
    try:
        without = load_mapping(data, base=every_key.parent)
    except ConfigError:
        return
    assert dataclasses.replace(without, warnings=whole.warnings) != whole


def test_a_key_with_no_effect_changes_nothing(every_key):
    data = data_of(every_key)
    before = load_mapping(data, base=every_key.parent)
    for path in with_status("no effect"):
        holders(data, path)[0][path.rpartition(".")[2]] = "something"
    assert load_mapping(data, base=every_key.parent) == before


@pytest.mark.parametrize("path", with_status("refused"))
def test_a_refused_key_is_named(path, every_key):
    data, name = data_of(every_key), path.rpartition(".")[2]
    holders(data, path)[0][name] = "something"
    with pytest.raises(ConfigError, match="not supported") as caught:
        load_mapping(data, base=every_key.parent)
    assert caught.value.key.endswith(f".{name}")


def test_a_refused_key_is_no_fault_where_nothing_uses_it(load, write):
    write("services: {a: {image: a, container_name: x}, b: {post_start: [a]}}", "base.yaml")
    project = load("""
        services:
          default: {extends: {file: base.yaml, service: a}, container_name: !reset null, scale: 1}
          debug: {image: a, profiles: [debug], container_name: debug}
        networks: {unused: {driver: overlay}}
        """)
    assert list(project.services) == ["default"]


def test_the_json_of_every_key_keeps_its_format(every_key):
    """Fields may be added within a format version. None may go, or change."""
    result = CliRunner().invoke(main, ["check", "--json", str(every_key)])
    printed = json.loads(result.stdout.replace(str(every_key.parent), "/project"))

    def assert_within(stored, given):
        if isinstance(stored, dict):
            for name in stored:
                assert_within(stored[name], given[name])
        elif isinstance(stored, list):
            for pair in zip(stored, given, strict=True):
                assert_within(*pair)
        else:
            assert stored == given

    assert_within(yaml.safe_load((HERE / "check_v1.yaml").read_text()), printed)
    assert "hunter2" not in result.output
    assert load_file(every_key).services["agent"].secrets[0].content == "hunter2"


def test_the_page_of_keys_is_current():
    page = (support.ROOT / "docs/reference/compose-keys.md").read_text()
    assert page == reference.refreshed(page), reference.MARKER
