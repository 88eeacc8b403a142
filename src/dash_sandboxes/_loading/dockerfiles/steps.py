"""What a Dockerfile comes to, with every variable expanded and every default applied."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..._model.images import Image
from .syntax import Instruction

DEFAULT_SHELL = ("/bin/sh", "-c")


@dataclass(frozen=True)
class Reference:
    """An image, as the Dockerfile names it."""

    name: str
    platform: str | None


@dataclass(frozen=True)
class Context:
    """A folder, or a URL. The main one has no name."""

    name: str
    location: str


@dataclass(frozen=True, kw_only=True)
class Base:
    """What an engine found for a `Reference`."""

    image: Image
    shell: tuple[str, ...] | None = DEFAULT_SHELL  # None if the engine cannot tell
    triggers: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    ports: tuple[str, ...] = ()


@dataclass(frozen=True)
class Variables:
    """ARG, ENV or LABEL."""

    at: Instruction
    values: Mapping[str, str]


@dataclass(frozen=True)
class Setting:
    """WORKDIR, USER, STOPSIGNAL, EXPOSE, VOLUME, SHELL or MAINTAINER."""

    at: Instruction
    words: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Mount:
    type: str
    target: str
    origin: Origin | None = None
    source: str = ""
    writable: bool = False
    options: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Command:
    """RUN, CMD, ENTRYPOINT or HEALTHCHECK: an argv, or a script for the stage's shell."""

    at: Instruction
    command: tuple[str, ...] | str
    shell: tuple[str, ...] | None
    flags: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[Mount, ...] = ()
    is_program: bool = False  # the script is a heredoc that names its own interpreter


@dataclass(frozen=True, kw_only=True)
class Copy:
    """COPY or ADD."""

    at: Instruction
    origin: Origin
    sources: tuple[str, ...]
    destination: str
    documents: tuple[tuple[str, str], ...] = ()  # heredocs, by name
    downloads: tuple[str, ...] = ()
    flags: Mapping[str, str] = field(default_factory=dict)
    excludes: tuple[str, ...] = ()
    unpacks: bool = False


Step = Variables | Setting | Command | Copy


@dataclass(eq=False, kw_only=True)
class Stage:
    at: Instruction
    base: Origin | None  # None for scratch
    platform: str | None
    steps: list[Step] = field(default_factory=list)
    # The ONBUILD instructions that it leaves for a stage or an image that starts from it.
    triggers: list[Instruction] = field(default_factory=list)
    # The image's variables at the start and at the end, and those that instructions see.
    inherited: dict[str, str] = field(default_factory=dict, repr=False)
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    knows_image: bool = True
    working_dir: str = "/"
    shell: tuple[str, ...] | None = DEFAULT_SHELL


Origin = Stage | Reference | Context
