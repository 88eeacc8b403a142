"""A warning for when a config that Inspect discovers overrides one that the task names."""

from .._loading.file_names import config_in
from .._runtime.logs import not_enforced
from .private_names import task_being_resolved


def warn_if_task_config_is_replaced(provider: str) -> None:
    """Under `--sandbox NAME`, Inspect prefers a file in the task's folder to the task's config."""
    task, folder = task_being_resolved()
    declared = task.sandbox.config if task and task.sandbox else None
    found = config_in(folder) if declared else None
    if not found:
        return
    what, way_out = f"a {type(declared).__name__}", "Move that file away"
    if isinstance(declared, str):
        if (folder / declared).resolve() == found.resolve():
            return
        what, way_out = declared, f"Pass --sandbox {provider}:{folder / declared}"
    not_enforced(
        f"The task {task.name} names {what} as its sandbox config, but under --sandbox {provider} "
        f"Inspect uses {found} instead. {way_out} to run the task as it was written."
    )
