"""The config objects: frozen, hashable, and restored from eval logs."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import core_schema

from .._errors import ConfigError
from .allow_list import checked_entries
from .units import parse_size

FORMAT_VERSION = 1


@dataclass(frozen=True)
class OutsideEndpoint:
    """A host service that the sandbox may reach. `env_var` holds its URL as seen from inside."""

    url: str
    env_var: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.env_var):
            raise ConfigError(
                f"{self.env_var!r} is not the name of a variable.",
                remedy="Write OutsideEndpoint(url, env_var), with a name such as MODEL_URL.",
            )
        try:
            parts = urlsplit(self.url)
            port = URL_PORTS.get(parts.scheme) if parts.port is None else parts.port
            valid = bool(parts.scheme and port and (parts.hostname or "").encode("idna"))
        except ValueError:
            valid = False
        if not valid:
            # The URL itself may hold a password.
            raise ConfigError(
                f"The URL for {self.env_var} needs a scheme, a host and a valid port.",
                remedy="Write it like http://127.0.0.1:8000/v1.",
            )


URL_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}


class Variables(Mapping[str, str]):
    """An environment that can be hashed, and that shows no values."""

    def __init__(self, values: Mapping[str, str] | None = None) -> None:
        self._values = dict(values or {})

    def __getitem__(self, name: str) -> str:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{name!r}: ..." for name in self) + "}"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        text = core_schema.str_schema(coerce_numbers_to_str=True)
        return core_schema.no_info_after_validator_function(
            lambda values: cls(check_variables(values)),
            core_schema.dict_schema(text, text),
            serialization=core_schema.plain_serializer_function_ser_schema(dict),
        )


def check_variables(values: Mapping[str, str]) -> Mapping[str, str]:
    for name, value in values.items():
        if "\0" in name or "\0" in value:
            raise ValueError("embedded null byte")
        if not name or "=" in name:
            raise ValueError("the name of a variable cannot be empty or hold '='")
    return values


def _path_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _checked_size(value: object) -> object:
    if isinstance(value, str | int) and parse_size(value) <= 0:
        raise ValueError("must be more than zero")
    return value


Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$", coerce_numbers_to_str=True)]
HostPath = Annotated[Text, BeforeValidator(_path_text)]
Size = Annotated[int | str, BeforeValidator(_checked_size)]
Hosts = Annotated[Sequence[str], BeforeValidator(checked_entries), AfterValidator(tuple)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class BaseConfig(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True
    )

    provider: ClassVar[str]

    format_version: int = Field(default=FORMAT_VERSION, ge=1, le=FORMAT_VERSION, repr=False)
    # Whether output past the limit is cut to its tail, as under Docker, or raises.
    truncate: bool = True

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, fields: Any) -> Any:
        known = [name for name in cls.model_fields if name != "format_version"]
        for name in fields if isinstance(fields, dict) else ():
            if name not in cls.model_fields:
                close = difflib.get_close_matches(str(name), known, n=1, cutoff=0.5)
                hint = f"Did you mean {close[0]!r}? " if close else ""
                raise ValueError(
                    f"{cls.__name__} has no field {name!r}. {hint}It takes: {', '.join(known)}."
                )
        return fields


class ContainerConfig(BaseConfig):
    """The fields that all engines share. Those that are given override the default service."""

    takes_image_paths: ClassVar[bool] = False  # a SIF file or an image folder

    image: HostPath | None = None
    file: HostPath | None = None
    network: Literal["none", "bridge", "host"] | None = None
    memory: Size | None = None
    cpus: Positive | None = None
    env: Annotated[Mapping[str, str], Variables] = Variables()
    user: Text | None = None
    working_dir: Annotated[HostPath, Field(pattern="^/")] | None = None
    endpoints: tuple[OutsideEndpoint, ...] = ()
    allow_hosts: Hosts | None = None
    disk: Size | None = None

    @pydantic.model_validator(mode="after")
    def _refuse_list_with_nothing_to_filter(self) -> Self:
        if self.allow_hosts is not None and self.network == "host":
            raise ValueError("allow_hosts cannot filter the host's network. Leave out `network`.")
        return self


class PodmanConfig(ContainerConfig):
    """A Podman sandbox. `runtime` names the OCI runtime; by default we find one that works."""

    provider = "podman"

    runtime: HostPath | None = None


class OciConfig(ContainerConfig):
    """A sandbox on Podman's images that starts directly on `runtime`: crun or runc."""

    provider = "oci"

    runtime: HostPath | None = None


class ApptainerConfig(ContainerConfig):
    """An Apptainer sandbox. `image` may also be a SIF file or an image folder."""

    provider = "apptainer"
    takes_image_paths = True


class SlurmConfig(ContainerConfig):
    """A sandbox in a Slurm job, which `per_job` of them share. Times are in seconds."""

    provider = "slurm"
    takes_image_paths = True

    engine: Literal["apptainer", "podman", "oci"] = "apptainer"
    per_job: Annotated[int, Field(ge=1)] = 1
    partition: Text | None = None
    account: Text | None = None
    gpus: Annotated[int, Field(ge=0)] | None = None
    time_limit: Positive = 4 * 3600
    queue_timeout: Positive = 3600
    srun_args: tuple[Text, ...] = ()


class BridgeConfig(BaseConfig):
    """A container that a harness owns, found through `<binding_dir>/<user_id>.json`."""

    provider = "bridge"

    binding_dir: HostPath | None = None
    user_id: Text | None = None


def config_type_of(provider: str) -> type[ContainerConfig]:
    return next(kind for kind in ContainerConfig.__subclasses__() if kind.provider == provider)
