"""Reads a Dockerfile and its context by BuildKit's rules, for `check` and for a build alike.

The text is split into instructions (`syntax`), and their variables are expanded (`words`). That
gives `steps`, which `stages` gathers for the target. `context` finds the files that they read, and
`judging` says what cannot be built.
"""
