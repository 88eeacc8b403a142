"""The one way in which the parsers and the rules say no."""


class Refused(Exception):
    """What a sandbox asked for is not allowed, or cannot be understood. It is the model's doing."""

    def __init__(self, host: str | None = None) -> None:
        """`host` is the name at fault, if that is not the one that it connected to."""
        super().__init__(host)
        self.host = host
