from dash_sandboxes._engines import ENGINES as IN_THE_SOURCE
from tests.contract.engines import ENGINES


def test_every_engine_is_under_the_contract_in_ci():
    in_ci = [each for each in ENGINES if "slow" not in [mark.name for mark in each.marks]]
    assert {each.values[0].provider for each in in_ci} == set(IN_THE_SOURCE)
