"""A file that names sample metadata is judged before the run, as far as every sample agrees."""

import pytest

from dash_sandboxes import ConfigError, PodmanConfig, podman
from dash_sandboxes._loading.resolve import resolve, resolve_before_samples

DEFAULT = "services:\n  default:\n    image: ${SAMPLE_METADATA_IMAGE}\n"


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("    comand: sleep 1d\n", "Did you mean 'command'"),
        ("    mem_limit: plenty\n", "mem_limit"),
        ("    depends_on: [absent]\n", "no such service"),
        ("  other: {image: a, networks: [undeclared]}\n", "services.other.networks"),
    ],
)
def test_a_fault_of_every_sample_is_raised(write, more, message):
    with pytest.raises(ConfigError, match=message):
        resolve_before_samples(write(DEFAULT + more), PodmanConfig)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (DEFAULT + "    mem_limit: ${SAMPLE_METADATA_X}\n", "1g"),
        (DEFAULT + "    mem_limit: ${SAMPLE_METADATA_X:-unset}\n", "1g"),
        (DEFAULT + "    mem_limit: ${SAMPLE_METADATA_X:?say how much}\n", "1g"),
        (DEFAULT + "    mem_limit: ${SAMPLE_METADATA_X:-9g}\n    memswap_limit: 2g\n", "1g"),
        (DEFAULT + "    depends_on: ['${SAMPLE_METADATA_X}']\n  db: {image: a}\n", "db"),
        (DEFAULT + "    mem_limit: ${SAMPLE_METADATA_X}\n    memswap_limit: 2g\n", "1g"),
        ("services: {agent: {image: a, x-default: '${SAMPLE_METADATA_X}'}}", "true"),
        (DEFAULT + "    mem_limit: ${FROM_DOTENV}\n", "1g"),
        (DEFAULT + "    healthcheck: {test: ['${SAMPLE_METADATA_X}', 'true']}\n", "CMD"),
        (DEFAULT + "    secrets: [s]\nsecrets: {s: {environment: SAMPLE_METADATA_X}}\n", "a"),
        (DEFAULT + "    configs: [c]\nconfigs: {c: {environment: SAMPLE_METADATA_X}}\n", "a"),
    ],
)
def test_what_some_sample_could_load_is_not_refused(write, text, value):
    write("FROM_DOTENV=${SAMPLE_METADATA_X}\n" if "DOTENV" in text else "", ".env")
    file = write(text)
    assert resolve(file, metadata={"image": "a", "x": value})
    assert resolve_before_samples(file, PodmanConfig) is None or "db:" in text


def test_only_the_images_of_every_sample_are_prepared(write):
    others = """\
  fixed: {image: a, command: "${SAMPLE_METADATA_X}"}
  defaulted: {image: "${SAMPLE_METADATA_X:-b}"}
"""
    services = resolve_before_samples(write(DEFAULT + others), PodmanConfig).project.services
    assert {name: each.image for name, each in services.items()} == {"fixed": "a"}


@pytest.mark.parametrize(
    "services",
    [
        "default: {build: {context: ., args: {A: '${SAMPLE_METADATA_X}'}}}",
        "default: {build: {context: ., args: [SAMPLE_METADATA_X]}}",
        "default: {build: {context: ., args: {SAMPLE_METADATA_X: null}}}",
        "default: {image: a, build: '${SAMPLE_METADATA_X}'}, uses_that_build: {image: a}",
        "base: {image: '${SAMPLE_METADATA_X}'}, default: {extends: base}",
        "default: {image: '${SAMPLE_METADATA_IN_DOTENV}'}",
    ],
)
def test_no_image_that_a_sample_may_decide_is_prepared(write, services):
    write("SAMPLE_METADATA_IN_DOTENV=a\n", ".env")
    file = write(f"services: {{{services}}}")
    assert resolve(file, metadata={"x": "a"})
    assert resolve_before_samples(file, PodmanConfig) is None


def test_builds_keep_their_order(write):
    file = write("""\
services:
  default: {build: ., depends_on: [base], command: "${SAMPLE_METADATA_X}"}
  base: {build: ., image: a}
""")
    services = resolve_before_samples(file, PodmanConfig).project.services
    assert list(services["default"].depends_on) == ["base"]


async def test_missing_prebuilt_images_are_listed_before_any_sample(
    write, private_network, monkeypatch
):
    monkeypatch.setattr("dash_sandboxes._inspect.run.build_mode", lambda: "never")
    write("FROM scratch\n", "Dockerfile")
    file = write(
        DEFAULT + "  a: {build: ., image: localhost/a}\n  b: {build: ., image: localhost/b}\n"
    )
    with pytest.raises(Exception, match=r"(?s)localhost/a.*localhost/b") as caught:
        await podman().task_init("startup", str(file))
    assert type(caught.value).__name__ == "PrerequisiteError"
