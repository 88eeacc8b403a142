"""A task's images, exported on one machine and run on another that has no registry."""

import io
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dash_sandboxes import ImageError
from dash_sandboxes._images.bundle import Label, Reader, Writer
from tests import support
from tests.clusters.helpers import path_without
from tests.images.conftest import providers
from tests.images.sites import BUDGET, open_site, published, scores
from tests.support.registry import digest_of

COMPOSE = """\
services:
  default:
    build: {{context: ., args: {{WORD: built}}}}
    depends_on: {{server: {{condition: service_healthy}}}}
    command: sleep 1d
    init: true
    networks: [inside]
  server:
    image: ${{SAMPLE_METADATA_IMAGE}}
    command: httpd -f -h /
    init: true
    networks: [inside]
  other:
    image: {other}
    pull_policy: always
    command: sleep 1d
    init: true
    network_mode: none
networks:
  inside: {{internal: true}}
"""
# Only Docker's format has a place for it, and `depends_on` fails without it.
HEALTHY = {"Healthcheck": {"Test": ["CMD", "true"], "Interval": 10**8}}
FIXTURE = Path(__file__).with_name("bundle-v1.tar")


def write_task(site, base, other, pinned):
    folder = site.folder / "task"
    folder.mkdir()
    (folder / "compose.yaml").write_text(COMPOSE.format(other=other))
    (folder / "Dockerfile").write_text(f"FROM {base}\nARG WORD\nCOPY note /\nENV WORD=$WORD\n")
    (folder / "note").write_text("noted")
    command = "echo $WORD-$(cat /note)-$(wget -qO- server/mark)"
    pairs = [[f"built-noted-{mark}", image] for mark, image in pinned]
    return site.task(pairs, compose=folder / "compose.yaml", command=json.dumps(command))


@providers("podman", "oci", "apptainer", slow=["slurm"])
def test_a_pinned_task_with_a_build_is_scored_offline(site, registry):
    base, other = registry.publish("base")[1], registry.publish("other")[0]
    pinned = [[mark, registry.publish(mark, **HEALTHY)[1]] for mark in ("one", "two")]
    bundle = site.folder / "bundle.tar"
    task = write_task(site, base, other, pinned)
    made = json.loads(site.images("export", "--task", *task, "-o", bundle, "--json").stdout)
    assert len(made["images"]) == 4
    with tarfile.open(bundle) as contents:
        assert sum(each.size > 500_000 for each in contents) <= 2  # busybox, packed and not
        assert json.load(contents.extractfile("oci-layout")) == {"imageLayoutVersion": "1.0.0"}

    registry.requests.clear()
    with open_site(site.provider, registry) as offline:
        if site.provider == "apptainer":
            offline.env["PATH"] = path_without(offline.folder / "few", "podman")
        assert made["digest"] in offline.images("import", bundle).stdout
        task = write_task(offline, base, other, pinned)
        (offline.folder / "task" / "unread.log").touch()
        log, output = offline.eval(task, env={BUDGET: "1"})
        assert scores(log) == ["C", "C"]
        assert "Building" not in output
        assert registry.requests == []
        assert {each["origin"] for each in offline.listed()} == {"imported"}

        (offline.folder / "task" / "note").write_text("changed")
        registry.before = lambda path: 404
        done = offline.images("pull", "--task", *task, check=False)
        assert "built from other files" in done.stderr
        offline.images("prune", "--imported")
        assert offline.bytes_stored() == 0


def test_a_damaged_bundle_is_refused_and_changes_nothing(site, registry):
    images = [image for _, image in published(registry, 2)]
    site.images("export", *images, "-o", "bundle.tar")
    site.images("prune")
    whole = (site.folder / "bundle.tar").read_bytes()
    in_last_image = whole.rindex(b"image1", 0, whole.index(b"index.json"))
    altered = whole[:in_last_image] + b"I" + whole[in_last_image + 1 :]
    for damaged in (whole[: len(whole) // 2], altered):
        (site.folder / "bundle.tar").write_bytes(damaged)
        done = site.images("import", "bundle.tar", check=False)
        assert (done.returncode, "Nothing was imported" in done.stderr) == (1, True)
        assert site.bytes_stored() == 0


@pytest.mark.slow
def test_an_export_names_every_missing_image_and_keeps_the_old_file(site, registry):
    ((_, image),) = published(registry, 1)
    (site.folder / "bundle.tar").write_text("earlier")
    absent = [f"{registry.address}/{name}" for name in ("absent", "lacking")]
    done = site.images("export", absent[0], image, absent[1], "-o", "bundle.tar", check=False)
    assert all(name in done.stderr for name in absent)
    assert [each.read_text() for each in site.folder.glob("*bundle*")] == ["earlier"]


@pytest.mark.slow
def test_an_import_leaves_an_image_that_the_user_had_as_it_was(site, registry):
    image, pinned = registry.publish("had")
    site.podman("pull", image)
    listing = ("images", "--all", "--format={{.Repository}}:{{.Tag}} {{.ID}}")
    before = site.podman(*listing).stdout
    site.images("export", pinned, image, "-o", "bundle.tar")
    site.images("import", "bundle.tar")
    site.images("prune", "--imported")
    assert site.podman(*listing).stdout == before


@pytest.mark.slow
def test_files_that_only_a_trigger_reads_count_too(site):
    site.podman("load", "--input", support.image_archive(support.BUSYBOX))
    (context := site.folder / "context").mkdir()
    (context / "Dockerfile").write_text(f"FROM {support.BUSYBOX}\nONBUILD COPY note /\n")
    site.podman("build", "--format=docker", "--tag=localhost/base", context)
    (context / "Dockerfile").write_text("FROM localhost/base\n")
    (context / "note").write_text("exported")
    site.images("export", context, "-o", "bundle.tar")
    site.podman("rmi", "--all")
    site.images("import", "bundle.tar")
    site.images("pull", context)
    (context / "note").write_text("changed")
    assert "built from other files" in site.images("pull", context, check=False).stderr


def test_an_export_replaces_only_a_file(site):
    os.mkfifo(site.folder / "pipe")
    for target in ("pipe", ""):
        done = site.images("export", "localhost/any", "-o", target, check=False)
        assert "is not a regular file" in done.stderr
    assert (site.folder / "pipe").is_fifo()
    done = site.images("export", "localhost/any", "-o", "absent/bundle.tar", check=False)
    assert f"There is no folder {site.folder}/absent." in done.stderr


@pytest.mark.slow
def test_podman_itself_reads_the_layout(site, registry):
    ((_, image),) = published(registry, 1)
    site.images("export", image, "-o", "bundle.tar")
    site.images("prune")
    shutil.unpack_archive(site.folder / "bundle.tar", site.folder / "layout")
    loaded = site.podman("pull", "--quiet", f"oci:layout:{image}").stdout.strip()
    assert "image0" in site.podman("history", loaded).stdout


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rootless-4", "remote-4", "rootless-5", "rootful-5", "remote-5"])
def test_a_pin_is_kept_on_every_kind_of_podman(site, registry, kind):
    _, pinned = registry.publish("pinned")
    site.images("export", pinned, "-o", "bundle.tar")
    registry.requests.clear()
    with open_site(kind=kind) as offline:
        shutil.copy(site.folder / "bundle.tar", offline.folder)
        offline.images("import", "bundle.tar")
        offline.images("pull", pinned)
        assert registry.requests == []
        offline.images("prune", "--imported")
        assert offline.podman("images", "--all", "--quiet").stdout == ""


def small_bundle():
    file, layers = io.BytesIO(), [b"shared layer", b"own layer"]
    writer = Writer(file)
    for count, label in ((1, Label("localhost/a:1")), (2, Label(build=("0" * 32, "1" * 32)))):
        config = {"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers"}}
        config["rootfs"]["diff_ids"] = list(map(digest_of, layers[:count]))
        writer.add(json.dumps(config).encode(), map(io.BytesIO, layers[:count]), [label])
    writer.finish()
    return file.getvalue()


def test_a_bundle_of_the_first_format_opens():
    with FIXTURE.open("rb") as file:
        first, second = Reader(file, FIXTURE.name).images
    assert first.labels == (Label("localhost/a:1"),)
    assert second.labels == (Label(build=("0" * 32, "1" * 32)),)
    assert second.layers == (*first.layers, digest_of(b"own layer"))


WHOLE = small_bundle()
PLACES = st.integers(0, len(WHOLE) - 1)


@given(PLACES)
def test_any_cut_is_refused(length):
    with pytest.raises(ImageError):
        Reader(io.BytesIO(WHOLE[:length]), "cut")


@given(PLACES, st.integers(1, 255))
def test_any_changed_byte_is_refused_or_changes_nothing(place, change):
    """A header's checksum can be spelled in several ways."""
    altered = bytearray(WHOLE)
    altered[place] ^= change
    try:
        images = Reader(io.BytesIO(altered), "altered").images
    except ImageError:
        return
    assert 148 <= place % 512 < 156
    assert images == Reader(io.BytesIO(WHOLE), "whole").images
