"""Sizes and durations as Docker spells them."""

import re

_NUMBER = r"(\d{1,19}(?:\.\d*)?|\.\d+)"
_SIZE = re.compile(rf"{_NUMBER} ?(?:([kmgtp])i?)?b?", re.IGNORECASE | re.ASCII)
_SECONDS = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_SECONDS |= {"d": 86400.0, "w": 604800.0}
_SPAN = rf"{_NUMBER}({'|'.join(_SECONDS)})"


def parse_size(size: int | str) -> int:
    """Bytes in `size`, such as "512m" or "0.5gb". Every unit is a power of 1024."""
    if isinstance(size, int):
        return size
    match = _SIZE.fullmatch(size.strip())
    if not match:
        raise ValueError(f"{size!r} is not a size; write it like 512m or 2g")
    power = " kmgtp".index((match[2] or " ").lower())
    return int(float(match[1]) * (1 << (10 * power)))


def size_text(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / (1 << 10 * power):.1f} {' KMGT'[power]}iB" if power else f"{size} B"


def parse_duration(duration: str) -> float:
    """Seconds in `duration`, such as "1m30s" or "500ms"."""
    if duration != "0" and not re.fullmatch(rf"\+?(?:{_SPAN})+", duration, re.ASCII):
        raise ValueError(f"{duration!r} is not a duration; write it like 10s or 1m30s")
    spans = re.findall(_SPAN, duration, re.ASCII)
    return round(sum(float(number) * _SECONDS[unit] for number, unit in spans), 9)
