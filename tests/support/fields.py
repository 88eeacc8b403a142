"""Finds the fields of a project that an engine's source never mentions."""

import dataclasses
import inspect
from pathlib import Path

from dash_sandboxes._core import health, meter, startup
from dash_sandboxes._engines import host_files, shared_volumes
from dash_sandboxes._loading.dockerfiles import reading
from dash_sandboxes._model import plan, project, reach, volumes

FOR_THE_CALLER = {"name_prefix", "warnings", "unenforced"}
_SHARED = (plan, reach, volumes, host_files, shared_volumes, reading, startup, health, meter)


def unread_fields(packages, helpers=(), refused=()):
    """`refused` names the classes that the engine refuses as a whole."""
    files = [path for each in packages for path in Path(each.__file__).parent.glob("*.py")]
    text = "".join([*map(Path.read_text, files), *map(inspect.getsource, (*_SHARED, *helpers))])
    text = text.replace("report.warnings", "")  # a Dockerfile's, and not the project's
    classes = {each for each in vars(project).values() if dataclasses.is_dataclass(each)}
    names = {field.name for each in classes - set(refused) for field in dataclasses.fields(each)}
    return {name for name in names if f".{name}" not in text and f'"{name}"' not in text}
