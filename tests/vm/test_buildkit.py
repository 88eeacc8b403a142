"""Docker's BuildKit gives the values that the tests of Dockerfiles take for right."""

import json

import pytest

from tests import support
from tests.dockerfiles.cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_the_value_is_dockers(name, docker, tmp_path):
    case, image = CASES[name], f"localhost/{name}"

    def build(folder, tag, **options):
        flags = [f"--build-arg={key}={value}" for key, value in case.args.items()]
        flags += [f"--secret=id=tok,src={tmp_path}/context/a.txt", f"--tag={tag}"]
        return docker("buildx", "build", "--progress=plain", *flags, folder, **options)

    context = case.write(tmp_path / "context", f"{image}-base")
    if case.base:
        (tmp_path / "Dockerfile").write_text(case.base.replace("BUSYBOX", support.BUSYBOX))
        build(tmp_path, f"{image}-base")
    built = build(context, image, check=not case.unconfirmed)
    if built.returncode:
        pytest.skip(f"this BuildKit lacks it: {built.stderr.splitlines()[-1][:200]}")
    said = docker("run", "--rm", "--network=none", "--entrypoint=sh", image, "-c", case.script)
    if case.unconfirmed:
        assert said.stdout.strip() != case.right, "this BuildKit confirms the case"
        pytest.skip(f"this BuildKit gives the older result {said.stdout!r}")
    assert said.stdout.strip() == case.right
    if case.config:
        config = json.loads(docker("inspect", image).stdout)[0]["Config"]
        assert {key: config.get(key) for key in case.config} == case.config
