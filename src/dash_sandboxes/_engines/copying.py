"""How a layer or a volume is copied, by a root that can read and own all its files."""

from pathlib import Path

# It keeps owners, modes, hard links and whiteouts. Without the second option it would say nothing
# of an attribute that it lost, such as the one that marks a replaced folder.
COPY = ("cp", "--archive", "--preserve=xattr", "--reflink=auto", "--no-target-directory", "--")
REMEDY = "Check that the disk which holds the sandboxes has room for another copy."


def copy_command(source: Path | str, target: Path | str) -> list[str]:
    return [*COPY, str(source), str(target)]
