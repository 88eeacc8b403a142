import sys

import pytest

from benchmarks.__main__ import CASES, page_of
from benchmarks.harness import Bench, Seconds, duration
from tests import support
from tests.support.pages import replace_section


async def test_contenders_take_turns_and_the_warm_up_is_not_counted(tmp_path):
    order, times = [], {"a": iter([100, 1, 2, 9]), "b": iter([100, 5, 4, 6])}

    def contender(name):
        return lambda: order.append(name) or Seconds(next(times[name]))

    medians = await Bench(tmp_path).interleave({name: contender(name) for name in times}, rounds=3)

    assert medians == {"a": 2, "b": 5}
    assert "".join(order) == "ab" + "ab" + "ba" + "ba"


def test_a_target_is_met_only_on_the_right_side_of_its_goal(tmp_path):
    bench = Bench(tmp_path)
    for measured in (1.99, 2, 2.01):
        bench.target("up", measured, at_least=2)
        bench.target("down", measured, at_most=2)

    missed = [(what, measured) for what, _, measured, verdict in bench.targets if verdict != "met"]
    assert missed == [("up", "1.99 times"), ("down", "2.01 times")]


def test_durations_keep_about_three_digits():
    shown = [duration(seconds) for seconds in (0.00114, 0.0721, 0.167, 1.902, 40.44)]

    assert shown == ["1.14 ms", "72.1 ms", "167 ms", "1.90 s", "40.4 s"]


def test_new_figures_replace_their_own_section_alone(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Prose\n<!-- measured: a -->\nold\n<!-- end -->\nMore prose\n")

    replace_section(page, "b", "second", "B")
    replace_section(page, "a", "first")

    assert page.read_text() == (
        "Prose\n<!-- measured: a -->\nfirst\n<!-- end -->\nMore prose\n"
        "\n## B\n\n<!-- measured: b -->\nsecond\n<!-- end -->\n"
    )


def test_a_page_has_a_place_for_every_case():
    assert [c for c in CASES if f"<!-- measured: {c} -->" not in page_of(c).read_text()] == []


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_case_runs_and_writes_its_figures(case, tmp_path, private_network):
    page = tmp_path / "page.md"
    page.touch()

    argv = [sys.executable, "-m", "benchmarks", case, "--quick", "--page", page]
    support.run(*argv, cwd=support.ROOT, timeout=590)

    assert f"<!-- measured: {case} -->\n|" in page.read_text()
    assert "| Target |" not in page.read_text()
