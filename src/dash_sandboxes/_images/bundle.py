"""A bundle: a tar file in the OCI image layout, and one more file that seals its index.

The index names each manifest by its digest, and each manifest its settings and layers. So the seal
covers every byte of every image.
"""

import hashlib
import io
import json
import re
import shutil
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from .._errors import ImageError
from .._model import image_names

FORMAT = 1
_SEAL, _INDEX, _LAYOUT = "dash-sandboxes.json", "index.json", "oci-layout"
_LAYOUT_TEXT = b'{"imageLayoutVersion": "1.0.0"}'
_TYPE = "application/vnd.oci.image"
_NAME, _BUILD = "org.opencontainers.image.ref.name", "dash-sandboxes.build"
_COMPRESSIONS = {b"\x1f\x8b": "+gzip", b"\x28\xb5": "+zstd"}
_BLOCK = tarfile.BLOCKSIZE
_END = bytes(2 * _BLOCK)


@dataclass(frozen=True)
class Label:
    """How a task asks for an image: by a full name, which may be pinned, or by building it."""

    name: str | None = None
    build: tuple[str, str] | None = None  # the fingerprint of its recipe and of its files


@dataclass(frozen=True)
class Bundled:
    labels: tuple[Label, ...]
    config: str
    layers: tuple[str, ...]

    @property
    def id(self) -> str:
        return self.config.partition(":")[2]

    @property
    def title(self) -> str:
        return next((each.name for each in self.labels if each.name), f"the build {self.id[:12]}")


class Writer:
    """Its methods block."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._blobs: set[str] = set()
        self._listed: dict[tuple[str, Label], Mapping[str, Any]] = {}
        _append(file, _LAYOUT, io.BytesIO(_LAYOUT_TEXT))

    def add(self, config: bytes, layers: Iterable[IO[bytes]], labels: Iterable[Label]) -> None:
        """It closes each layer."""
        settings = json.loads(config)
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_TYPE}.manifest.v1+json",
            # As it is, since a conversion would drop the health check and change the image's id.
            "config": self._blob(io.BytesIO(config), "config.v1+json"),
            "layers": [self._layer(layer) for layer in layers],
        }
        listed = self._blob(io.BytesIO(json.dumps(manifest).encode()), "manifest.v1+json")
        listed["platform"] = {key: settings.get(key, "") for key in ("architecture", "os")}
        for label in labels:
            notes = {_NAME: label.name, _BUILD: label.build and "-".join(label.build)}
            annotations = {key: value for key, value in notes.items() if value}
            self._listed[listed["digest"], label] = {**listed, "annotations": annotations}

    def add_archive(self, archive: Path, labels: Iterable[Label]) -> None:
        """One image, as `podman save` writes it."""
        with tarfile.open(archive, "r:") as saved:
            (manifest,) = json.load(_member(saved, "manifest.json"))
            layers = (_member(saved, name) for name in manifest["Layers"])
            self.add(_member(saved, manifest["Config"]).read(), layers, labels)

    def finish(self) -> str:
        """Gives the digest that stands for the whole."""
        manifests = list(self._listed.values())
        index = {"schemaVersion": 2, "mediaType": f"{_TYPE}.index.v1+json", "manifests": manifests}
        data = json.dumps(index, indent=1).encode()
        digest = _digest_of(io.BytesIO(data))
        _append(self._file, _INDEX, io.BytesIO(data))
        _append(self._file, _SEAL, io.BytesIO(_seal_for(digest)))
        self._file.write(_END)
        return digest

    def _layer(self, contents: IO[bytes]) -> dict[str, Any]:
        with contents:
            return self._blob(contents, f"layer.v1.tar{_COMPRESSIONS.get(contents.read(2), '')}")

    def _blob(self, contents: IO[bytes], kind: str) -> dict[str, Any]:
        digest = _digest_of(contents)
        size = contents.tell()
        if digest not in self._blobs:
            self._blobs.add(digest)
            _append(self._file, _path_of(digest), contents)
        return {"mediaType": f"{_TYPE}.{kind}", "digest": digest, "size": size}


class Reader:
    """It is made only if the whole file is as it was written. Its methods block."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._name = name
        try:
            self._tar = tarfile.open(fileobj=file, mode="r:")  # noqa: SIM115 - the caller has `file`
            self._members = {each.name.removeprefix("./"): each for each in self._tar}
            self._require_sound_frame(file)
            self.digest = self._sealed_digest()
            self.images = self._read_index()
        except tarfile.TarError as error:
            raise self._refusal(f"it is cut short, compressed or no tar file ({error})") from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self._refusal(f"its index cannot be read ({error!r})") from None

    def write_archive(self, image: Bundled, names: Sequence[str], archive: Path) -> None:
        """One image, as `podman load` and Apptainer read it."""
        paths = {digest: digest.partition(":")[2] + ".tar" for digest in image.layers}
        config = f"{image.id}.json"
        layers = [paths[digest] for digest in image.layers]
        manifest = [{"Config": config, "RepoTags": list(names), "Layers": layers}]
        with archive.open("wb") as file:
            _append(file, "manifest.json", io.BytesIO(json.dumps(manifest).encode()))
            for digest, path in {image.config: config, **paths}.items():
                _append(file, path, self._open(_path_of(digest)))
            file.write(_END)

    def _require_sound_frame(self, file: IO[bytes]) -> None:
        """No digest covers the padding, and tarfile takes a damaged header for the end."""
        end = 0
        for member in self._tar.getmembers():
            file.seek(member.offset_data + member.size)
            if any(file.read(-member.size % _BLOCK)):
                raise self._refusal(f"it is damaged after {member.name}")
            end = file.tell()
        size = file.seek(0, io.SEEK_END)
        file.seek(end)
        if size < end + len(_END) or size % _BLOCK:
            raise self._refusal("it is cut short")
        if any(any(piece) for piece in iter(lambda: file.read(1 << 16), b"")):
            raise self._refusal("a header in it is damaged, or something follows its end")

    def _sealed_digest(self) -> str:
        if _SEAL not in self._members:
            raise ImageError(
                f"{self._name} is not a whole bundle, as it has no {_SEAL}. Nothing was imported.",
                remedy="Make one with `dash-sandboxes images export`. For the archive of another "
                "program, use `podman load`.",
            )
        seal = json.load(self._open(_SEAL))
        if seal["format_version"] > FORMAT:
            raise ImageError(
                f"{self._name} was made by a later version of dash-sandboxes.",
                remedy="Upgrade this one.",
            )
        digest = _digest_of(self._open(_INDEX))
        if seal != json.loads(_seal_for(digest)) or self._open(_LAYOUT).read() != _LAYOUT_TEXT:
            raise self._refusal("its index has been altered")
        return digest

    def _read_index(self) -> list[Bundled]:
        checked = {_SEAL, _INDEX, _LAYOUT}

        def blob(descriptor: Mapping[str, Any]) -> str:
            digest: str = descriptor["digest"]
            if (path := _path_of(digest)) not in checked:
                if _digest_of(self._open(path)) != digest:
                    raise self._refusal(f"the contents of {path} have been altered")
                checked.add(path)
            return digest

        labels: dict[str, list[Label]] = {}
        for listed in json.load(self._open(_INDEX))["manifests"]:
            labels.setdefault(blob(listed), []).append(_label_of(listed["annotations"]))
        images = []
        for digest, its_labels in labels.items():
            manifest = json.load(self._open(_path_of(digest)))
            layers = tuple(map(blob, manifest["layers"]))
            images.append(Bundled(tuple(its_labels), blob(manifest["config"]), layers))
        files = [each.name.removeprefix("./") for each in self._tar if not each.isdir()]
        if sorted(files) != sorted(checked):
            raise self._refusal("files have been added to it")
        return images

    def _open(self, path: str) -> IO[bytes]:
        if not (member := self._members.get(path)) or not member.isreg():
            raise self._refusal(f"it lacks {path}")
        return _member(self._tar, member)

    def _refusal(self, why: str) -> ImageError:
        return ImageError(
            f"{self._name} is not a sound bundle: {why}. Nothing was imported.",
            remedy="Copy it again, or export it again. Unpack it first if you compressed it.",
        )


def _label_of(annotations: Mapping[str, str]) -> Label:
    name, build = annotations.get(_NAME), annotations.get(_BUILD)
    parts = re.fullmatch(r"([0-9a-f]{32})-([0-9a-f]{32})", build or "")
    if (name and image_names.spellings(name) != [name]) or not (name or parts):
        raise ValueError(name or build)
    return Label(name, (parts[1], parts[2]) if parts else None)


def _seal_for(index_digest: str) -> bytes:
    return json.dumps({"format_version": FORMAT, "index": index_digest}).encode()


def _path_of(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


def _digest_of(contents: IO[bytes]) -> str:
    digest = hashlib.sha256()
    contents.seek(0)
    while piece := contents.read(1 << 20):
        digest.update(piece)
    return f"sha256:{digest.hexdigest()}"


def _member(tar: tarfile.TarFile, member: str | tarfile.TarInfo) -> IO[bytes]:
    contents = tar.extractfile(member)
    assert contents
    return contents


def _append(file: IO[bytes], name: str, contents: IO[bytes]) -> None:
    """tarfile would pad the end, and then a file that lost some of that would seem whole."""
    member = tarfile.TarInfo(name)
    member.size = contents.seek(0, io.SEEK_END)
    contents.seek(0)
    file.write(member.tobuf())
    shutil.copyfileobj(contents, file, 1 << 20)
    file.write(bytes(-member.size % _BLOCK))
