"""From the samples that Inspect shows us before a run, to the sandboxes that have their images."""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from inspect_ai.util import ComposeConfig

from .._errors import SandboxError
from .._loading.file_names import config_in
from .._loading.resolve import (
    Resolved,
    Source,
    as_config,
    images_differ_by_sample,
    resolve,
    resolve_before_samples,
)
from .._model.configs import ContainerConfig


class Coming(NamedTuple):
    config: object
    metadata: Mapping[str, object]


def source_of(config: object, config_type: type[ContainerConfig]) -> Source:
    if isinstance(config, ComposeConfig):
        return config.model_dump(mode="json", by_alias=True, exclude_none=True)
    # With no config, Inspect's Docker provider looks in the current folder too.
    return as_config(config_in(Path.cwd()) if config is None else config, config_type)


def sandboxes_of(
    samples: Sequence[Coming],
    config_type: type[ContainerConfig],
    on_fault: Callable[[SandboxError], None],
) -> Iterator[tuple[Resolved, int]]:
    """In the samples' order, each with the number of them that have its images. It blocks."""
    keys = [repr(each.config) for each in samples]
    counts, differs = collections.Counter(keys), dict[str, bool]()
    for key, (config, metadata) in zip(keys, samples, strict=True):
        if not differs.get(key, True):
            continue
        try:
            source = source_of(config, config_type)
            if key not in differs:
                differs[key] = False  # a fault here would be the same for every sample
                differs[key] = isinstance(source, ContainerConfig) and images_differ_by_sample(
                    source
                )
            if differs[key]:
                yield resolve(source, config_type, metadata), 1
            else:
                common = resolve_before_samples(source, config_type)
                yield common or resolve(source, config_type, metadata), counts[key]
        except SandboxError as error:
            on_fault(error)
