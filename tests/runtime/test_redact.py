"""Secrets and control codes in other people's text."""

import asyncio

from dash_sandboxes._runtime.loop import call_sync
from dash_sandboxes._runtime.paths import end_of_log
from dash_sandboxes._runtime.redact import hiding, printable, printable_lines, redact


def test_values_are_hidden_only_inside_and_the_longest_wins():
    text = "s3cret.* s3cret.*-longer s3cretXX"
    with hiding([("SHORT", "s3cret.*")]):
        with hiding([("LONG", "s3cret.*-longer")]):
            assert redact(text) == "${SHORT} ${LONG} s3cretXX"
        assert redact(text) == "${SHORT} ${SHORT}-longer s3cretXX"
    assert redact(text) == text


def test_each_line_of_a_value_is_hidden_but_not_short_words():
    with hiding([("KEY", "first line\r\nsecond line\nok"), ("DEBUG", "true"), ("EMPTY", "")]):
        assert redact("second line, ok, true") == "${KEY}, ok, true"


async def test_tasks_and_the_private_loop_go_on_hiding_for_their_own_sandbox():
    async def later():
        await asyncio.sleep(0)
        return redact("apples and oranges")

    with hiding([("A", "apples")]):
        first = asyncio.create_task(later())
    with hiding([("B", "oranges")]):
        assert (await first, call_sync(later())) == ("${A} and oranges", "apples and ${B}")


def test_the_end_of_a_log_starts_with_no_part_of_a_line(tmp_path):
    (tmp_path / "log").write_text("secret" * 20_000 + "\nlast\n")
    assert (end_of_log(tmp_path / "log"), end_of_log(tmp_path / "missing")) == ("last", "")


def test_text_from_elsewhere_cannot_steer_the_terminal():
    assert printable("é\x1b[2J\r\u202e\n", keep="\n") == "é\\x1b[2J\\r\\u202e\n"
    assert printable_lines("a\r\n\tb\r") == "a\n\tb\\r"
