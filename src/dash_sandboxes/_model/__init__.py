"""Plain data, Docker's rules and the protocols. Nothing here does I/O."""
