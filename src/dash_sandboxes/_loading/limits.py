"""Bounds on what is read. Each is far above any real file."""

FILE_BYTES = 2 * 1024 * 1024
NESTING = 64  # of lists and mappings, of ${...}, and of `include` and `extends`
VALUES = 50_000  # in all files together, with aliases expanded
TEXT_CHARACTERS = 8 * 1024 * 1024  # likewise, with variables expanded too
FILES = 500
