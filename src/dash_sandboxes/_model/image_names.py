"""Image names, read as Docker reads them and never by Podman's search list or aliases."""

import re

from .._errors import ImageError

_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REGISTRY = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::\d+)?"
_REFERENCE = re.compile(
    rf"(?P<name>(?:{_REGISTRY}/)?{_PART}(?:/{_PART})*)"
    r"(?P<tag>:\w[\w.-]{0,127})?(?P<digest>@sha(?:256|512):[0-9a-f]{64,128})?",
    re.ASCII,
)
_ID = re.compile(r"(sha256:)?[0-9a-f]{64}|[0-9a-f]{12}")


def is_id(reference: str) -> bool:
    return bool(_ID.fullmatch(reference))


def spellings(reference: str) -> list[str]:
    """The full names that `reference` can mean here, best first. The last is the one to pull.

    Docker keeps what it builds and what it pulls under one short name. Podman puts the first
    under localhost/ and the second under docker.io/.
    """
    if is_id(reference):
        return [reference.removeprefix("sha256:")]
    match = _REFERENCE.fullmatch(reference)
    if not match:
        raise ImageError(
            f"{reference!r} is not the name of an image.",
            remedy="Write it like python:3.12 or ghcr.io/org/name:tag, in lower case.",
        )
    # A digest pins the image, so a tag beside it is only a comment.
    name, version = match["name"], match["digest"] or match["tag"] or ":latest"
    first, _, rest = name.partition("/")
    if first in ("docker.io", "index.docker.io") and rest:
        return [_on_docker_hub(rest) + version]
    if rest and (first == "localhost" or first != first.lower() or set(first) & set(".:")):
        return [name + version]
    return [f"localhost/{name}{version}", _on_docker_hub(name) + version]


def is_pinned(name: str) -> bool:
    """No registry can give it other contents."""
    return "@" in name or is_id(name)


def _on_docker_hub(name: str) -> str:
    return f"docker.io/{name}" if "/" in name else f"docker.io/library/{name}"
