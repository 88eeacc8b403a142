import sys
from pathlib import Path

import pytest

from tests import support
from tests.docs.pages import PAGES, broken_links, name_of, python_program

# Its blocks need the peers' environments, so tests/adapters runs them.
RUN_ELSEWHERE = {"docs/reference/adapters.md"}
WITH_CODE = [page for page in PAGES if python_program(page) and name_of(page) not in RUN_ELSEWHERE]


def run_blocks(page, folder, **options):
    program = folder / f"{page.stem}_page.py"
    program.write_text(python_program(page))
    runner = Path(__file__).parent / "run_program.py"
    env = {"DASH_SANDBOXES_IMAGE": support.DEBIAN, "INSPECT_DISPLAY": "plain"}
    return support.run(sys.executable, "-P", runner, program, cwd=folder, env=env, **options)


@pytest.mark.parametrize("page", WITH_CODE, ids=name_of)
def test_python_blocks_run(page, tmp_path, no_leftovers):
    run_blocks(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_blocks_share_their_names_and_a_failure_gives_the_line_of_the_page(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nimport asyncio\n```\n"
        "<!-- not run: it would stop the program -->\n```python\nraise SystemExit\n```\n"
        "- A list:\n  ```python\n  print(await asyncio.sleep(0, 'awaited'))\n  1 / 0\n  ```\n"
    )

    done = run_blocks(page, tmp_path, check=False)

    assert (done.returncode, done.stdout) == (1, "awaited\n")
    assert "line 11" in done.stderr


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `exec` call, again\n"
        "[a](#the-exec-call-again) [b](page.md#other) [c](https://example.com) ![d](gone.svg)\n"
    )

    assert broken_links(page) == ["page.md#other", "gone.svg"]
