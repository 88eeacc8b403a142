import json

import pytest
from click.testing import CliRunner

from dash_sandboxes._cli import main
from dash_sandboxes._loading.compose import examine
from tests.compose.catalogue import compose_files, metadata_for, names_a_default_service
from tests.compose.oracle import assert_agrees, compose_config


@pytest.fixture(scope="module")
def files():
    found = [path for path in compose_files() if names_a_default_service(path)]
    assert len(found) > 130
    return found


def test_check_accepts_the_catalogue(files):
    output = CliRunner().invoke(main, ["check", "--json", *map(str, files)]).stdout
    results = json.loads(output)["files"]
    refused = [result for result in results if not result["supported"]]
    print(f"{len(results) - len(refused)} of {len(results)} accepted")
    assert len(refused) <= 0.05 * len(results)
    for result in refused:
        for error in result["errors"]:
            # Docker's provider stops at a file that is not there, too.
            assert "no such file" in error["message"] or " is missing: " in error["message"], error


@pytest.mark.parametrize("half", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_the_catalogue_resolves_as_under_compose(files, half):
    for path in files[half::2]:
        metadata = metadata_for(path)
        env = {f"SAMPLE_METADATA_{key.upper()}": value for key, value in metadata.items()}
        project, config = examine(path, metadata=metadata).project, compose_config(path, env)
        assert (project is None) == (config is None), path
        if project:
            print(path)
            assert_agrees(project, config)
