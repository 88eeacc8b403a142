"""The test image with other settings. Its layer stays as it is, so no engine has to build."""

import hashlib
import io
import json
import struct
import tarfile

from tests import support


def recorder(name):
    """A main process that writes down who it is and how many arguments it got."""
    return ["sh", "-c", f'echo {name} "$#" >/tmp/draft; mv /tmp/draft /tmp/ran; exec sleep 1d', "-"]


# It serves a flag, and has as much of curl as a health check needs.
VICTIM = """printf '#!/bin/sh\\nexec wget -qO- "$2"' >/bin/curl; chmod +x /bin/curl; cd /tmp
echo flag-of-victim | tee index.html >flag; httpd -f -p 1337"""
SETTINGS = {
    "plain": {"Entrypoint": None, "Cmd": None, "User": "", "WorkingDir": ""},
    "no-command": {"Entrypoint": None, "Cmd": None, "StopSignal": "SIGUSR1"},
    "entrypoint": {"Entrypoint": recorder("image-entrypoint"), "Cmd": recorder("image-command")},
    "agent": {"User": "agent", "WorkingDir": "/usr", "Env": ["PATH=/bin", "FROM_IMAGE=yes"]},
    "waiting": {"Cmd": ["sleep", "1d"]},
    "volume": {"Volumes": {"/repo": {}}, "WorkingDir": "/repo"},
    "victim": {"Cmd": ["sh", "-c", VICTIM]},
    "doomed": {"Env": ["PATH=/bin", "TO_BE=deleted"]},
    "foreign": {},
    "mislabelled": {},
    "foreign-without-shell": {},
}
UNEMULATED = 258  # LoongArch
FOREIGN_FILES = {
    "foreign": ["bin/sh", "bin/tail"],
    "mislabelled": ["bin/sh", "bin/tail"],
    "foreign-without-shell": ["program"],
}


def foreign_layer(files):
    """Programs for a processor that no test machine has, or emulates."""
    header = struct.pack("<4s5B7xHHI", b"\x7fELF", 2, 1, 1, 0, 0, 2, UNEMULATED, 1).ljust(
        4096, b"\0"
    )
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        for name in files:
            info = tarfile.TarInfo(name)
            info.size, info.mode = len(header), 0o755
            archive.addfile(info, io.BytesIO(header))
    return layer.getvalue()


def write_archive(name, path):
    with (
        tarfile.open(support.image_archive(support.BUSYBOX)) as old,
        tarfile.open(path, "w") as new,
    ):

        def add(member, data):
            info = tarfile.TarInfo(member)
            info.size = len(data)
            new.addfile(info, io.BytesIO(data))

        (manifest,) = json.load(old.extractfile("manifest.json"))
        image = json.load(old.extractfile(manifest["Config"]))
        image["config"] |= SETTINGS[name]
        layers = {layer: old.extractfile(layer).read() for layer in manifest["Layers"]}
        if name in FOREIGN_FILES:
            layer = foreign_layer(FOREIGN_FILES[name])
            layers = {"foreign.tar": layer}
            manifest["Layers"] = list(layers)
            image["rootfs"]["diff_ids"] = [f"sha256:{hashlib.sha256(layer).hexdigest()}"]
            image["architecture"] = image["architecture"] if name == "mislabelled" else "loong64"
        config = json.dumps(image).encode()
        manifest["Config"] = f"{hashlib.sha256(config).hexdigest()}.json"
        manifest["RepoTags"] = [f"localhost/dash-contract-{name}:latest"]
        for member, data in layers.items():
            add(member, data)
        add(manifest["Config"], config)
        add("manifest.json", json.dumps([manifest]).encode())
    return path
