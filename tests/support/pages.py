"""Writing generated text into the manual."""


def replace_section(page, name, text, title=None):
    """Put `text` between a page's markers for `name`; without them, add a section at the end."""
    start, end = f"<!-- measured: {name} -->", "<!-- end -->"
    contents = page.read_text()
    if start not in contents:
        contents += f"\n## {title or name}\n\n{start}\n{end}\n"
    before, _, rest = contents.partition(start)
    after = rest[rest.index(end) :]
    page.write_text(f"{before}{start}\n{text}\n{after}")
