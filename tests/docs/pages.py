"""The manual's pages, parsed."""

import itertools
import re
from urllib.parse import unquote

from markdown_it import MarkdownIt

from tests.support import ROOT

PATTERNS = ("*.md", "benchmarks/*.md", "docs/**/*.md", "examples/**/*.md")
PAGES = sorted(page for pattern in PATTERNS for page in ROOT.glob(pattern))


def name_of(page):
    return str(page.relative_to(ROOT))


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def python_program(page):
    """The page's Python blocks as one program, each on the line it has in the page."""
    lines = page.read_text().splitlines()
    program = [""] * len(lines)
    for token in tokens(page):
        if token.type == "fence" and token.info.split()[:1] == ["python"]:
            fence = token.map[0]
            before = next((line for line in reversed(lines[:fence]) if line.strip()), "")
            if not re.fullmatch(r"\s*<!-- not run: .+ -->", before):
                code = token.content.splitlines()
                program[fence + 1 : fence + 1 + len(code)] = code
    return "\n".join(program).rstrip()


def relative_links(page):
    inline = [child for token in tokens(page) for child in token.children or []]
    targets = [child.attrs.get("href") or child.attrs.get("src") for child in inline]
    return [unquote(target) for target in targets if target and not re.match(r"\w+:", target)]


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    found = set()
    parsed = tokens(page)
    for opening, heading in itertools.pairwise(parsed):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            slug = anchor = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            repeats = 0
            while anchor in found:
                repeats += 1
                anchor = f"{slug}-{repeats}"
            found.add(anchor)
    return found


def broken_links(page):
    broken = []
    for link in relative_links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (
            anchor and target.suffix == ".md" and anchor not in anchors(target)
        ):
            broken.append(link)
    return broken
