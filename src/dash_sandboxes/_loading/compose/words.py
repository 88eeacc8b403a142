"""Splits a command as Compose does. It is not how a shell, or `shlex`, would."""

_ESCAPED = {"t": "\t", "n": "\n"}
_CLOSER = {"'": "'", '"': '"', "`": "`", "(": ")"}


def split_command(line: str) -> tuple[tuple[str, ...], str | None]:
    """The words, and the shell operator that ended them early, if one did."""
    words: list[str] = []
    word: list[str] | None = None
    closer = None
    operator = None
    characters = iter(line)
    for char in characters:
        if closer is None and char in " \t\r\n":
            if word is not None:
                words.append("".join(word))
            word = None
            continue
        if closer is None and char in ";&|<>":
            operator = char
            if char == ">" and word and set(word) <= set("0123456789"):
                word = None
            break
        word = [] if word is None else word
        if char == "\\" and closer != "'":
            if (escaped := next(characters, None)) is None:
                raise ValueError("nothing follows the backslash")
            is_verbatim = closer in ("`", ")")
            word.append(char + escaped if is_verbatim else _ESCAPED.get(escaped, escaped))
            continue
        if closer is None and (char == ")" or (char == "(" and word[-1:] != ["$"])):
            raise ValueError("bare parenthesis")
        if closer == ")" and char == "(":
            raise ValueError("nested parenthesis")
        if char == closer or (closer is None and char in _CLOSER):
            closer = None if closer else _CLOSER[char]
            if char in "'\"":
                continue
        word.append(char)
    if closer:
        raise ValueError("open quote")
    if word is not None:
        words.append("".join(word))
    return tuple(words), operator
