"""A provider's lifecycle as Inspect drives it, with no eval running."""

import contextlib

import anyio.from_thread


@contextlib.contextmanager
def one_sample(provider, config, metadata=None):
    """Gives its environments. All the steps run in one task, and so belong to one run."""

    @contextlib.asynccontextmanager
    async def lifecycle():
        await provider.task_init("startup", config)
        try:
            made = await provider.sample_init("test", config, metadata or {})
            yield made
            await provider.sample_cleanup("test", config, made, False)
        finally:
            await provider.task_cleanup("shutdown", config, True)

    with (
        anyio.from_thread.start_blocking_portal() as portal,
        portal.wrap_async_context_manager(lifecycle()) as made,
    ):
        yield made
