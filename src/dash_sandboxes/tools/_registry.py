"""How a tool is declared, and the kinds of argument that tools share."""

import inspect
import typing
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from ._context import Context
from ._refusals import Refusal, Reply, quoted


class Arguments(BaseModel):
    """A tool's arguments. Nothing is converted, and nothing unknown is let through."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)


def _encodable(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("holds a lone surrogate") from None
    return text


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL byte")
    return _encodable(text)


def _fits_a_command_line(argv: list[str]) -> list[str]:
    if sum(len(word.encode()) + 1 for word in argv) > _MAX_ARGV_BYTES:
        raise ValueError(f"is longer than {_MAX_ARGV_BYTES} bytes")
    return argv


_MAX_ARGV_BYTES = 64 * 1024
NAME_PATTERN = "[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"

Text = Annotated[str, AfterValidator(_encodable)]
Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
RelativePath = Annotated[str, Field(min_length=1, max_length=1024), AfterValidator(_without_nul)]
FilePath = Annotated[RelativePath, Field(description="The file's path, relative, with no '..'.")]
EnvironmentName = Annotated[
    Name, Field(description="The environment's name: letters, digits, '_', '.' and '-'.")
]
Argv = Annotated[
    list[Annotated[str, AfterValidator(_without_nul)]],
    # Not strict, so that a tuple will do. The words still are.
    Field(min_length=1, max_length=1024, strict=False, fail_fast=True),
    Field(description="The program, which the policy must allow, then its arguments. No shell."),
    AfterValidator(_fits_a_command_line),
]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    arguments: type[Arguments]
    run: Callable[[Context, Any], Coroutine[Any, Any, Reply]]

    @property
    def model_name(self) -> str:
        """Model APIs forbid dots."""
        return self.name.replace(".", "_")

    def input_schema(self) -> dict[str, Any]:
        schema = self.arguments.model_json_schema()
        schema.pop("description", None)
        return schema | {"title": self.name}

    def parse(self, args: object) -> Arguments:
        try:
            return self.arguments.model_validate(args)
        except ValidationError as error:
            faults = [
                f"{quoted('.'.join(map(str, fault['loc'])) or 'args')}: {fault['msg']}"
                for fault in error.errors(include_input=False, include_url=False)[:5]
            ]
            raise Refusal("invalid_arguments", "; ".join(faults) + ".") from None


TOOLS: dict[str, Tool] = {}

ToolFunction = TypeVar("ToolFunction", bound=Callable[..., Coroutine[Any, Any, Reply]])


def tool(name: str) -> Callable[[ToolFunction], ToolFunction]:
    """Declare `async def run(context, args: SomeArguments) -> Reply` as a tool.

    Its docstring is what agents read. It returns the reply's fields but `ok`, or raises `Refusal`.
    """

    def register(run: ToolFunction) -> ToolFunction:
        arguments = typing.get_type_hints(run)["args"]
        description = " ".join((inspect.getdoc(run) or "").split())
        TOOLS[name] = Tool(name, description, arguments, run)
        return run

    return register
