"""The client: a `Session` with no engine, since a harness owns the container.

`session` stands on `commands` and `files`, those on `shell`, and that on `connection`.
"""
