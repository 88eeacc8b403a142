"""An image that holds only the probe and some accounts, in the format of `docker save`."""

import hashlib
import io
import json
import tarfile
from pathlib import Path

from tests import support

NAME = "localhost/dash-probe:latest"
_ACCOUNTS = {
    "etc/passwd": b"root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n",
    "etc/group": b"root:x:0:\naudio:x:29:\ndev:x:77:root,agent\nagent:x:1000:\n",
}


def write_archive(path):
    program = path.with_name("probe")
    source = Path(__file__).with_name("probe.c")
    support.run("cc", "-static", "-s", "-pthread", "-o", program, source)
    layer = _tar({"etc/": 0o755, "tmp/": 0o1777}, {"probe": program.read_bytes(), **_ACCOUNTS})
    settings = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Cmd": ["/probe", "main"], "Env": ["PATH=/"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    config = json.dumps(settings).encode()
    config_name = f"{hashlib.sha256(config).hexdigest()}.json"
    manifest = json.dumps([{"Config": config_name, "RepoTags": [NAME], "Layers": ["layer.tar"]}])
    files = {"layer.tar": layer, config_name: config, "manifest.json": manifest.encode()}
    path.write_bytes(_tar({}, files))
    return path


def _tar(folders, files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, mode in folders.items():
            member = tarfile.TarInfo(name)
            member.type, member.mode = tarfile.DIRTYPE, mode
            tar.addfile(member)
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
