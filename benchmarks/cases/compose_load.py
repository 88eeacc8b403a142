"""Loading a Compose file"""

from benchmarks.harness import duration
from dash_sandboxes._loading.compose import cache, documents, examine, load_file
from tests.compose.catalogue import compose_files, names_a_default_service
from tests.compose.oracle import compose_config


def bytes_read(path):
    examined = examine(path)
    return sum(len(data or b"") for data in examined.inputs.files.values()) * bool(examined.project)


def first_load(path):
    cache.clear()
    documents.parse_yaml.cache_clear()
    load_file(path)


async def run(bench):
    path = max(filter(names_a_default_service, compose_files()), key=bytes_read)
    times = await bench.interleave(
        {
            "First load": lambda: first_load(path),
            "Each further sample": lambda: load_file(path),
            "`docker compose config`": lambda: compose_config(path),
        },
        rounds=bench.pick(30, 3),
    )
    bench.table(["", "Time"], [[name, duration(seconds)] for name, seconds in times.items()])
    bench.target(
        "The largest catalogue project loads", times["First load"] * 1000, at_most=50, unit="ms"
    )
    bench.note(
        f"The largest project in inspect-evals: {len(load_file(path).services)} services, "
        f"{bytes_read(path):,} bytes with the files that it includes."
    )
