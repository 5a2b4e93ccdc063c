"""A value in words: its name and unit from its key, and the digits that mean something."""

import math
from typing import Any

_UNITS = {
    **{unit.lower(): unit for unit in ("GHz", "MHz", "kHz", "Hz", "ns", "ms", "s", "V", "rad", "dB", "dBm")},
    **{"us": "µs", "phi0": "Φ0", "au": "", "bytes": "bytes"},
}
_PREFIXES = {"Hz": ("", "k", "M", "G"), "s": ("", "m", "µ", "n"), "V": ("", "m", "µ", "n")}
_DIGITS = {"GHz": ".6f", "Φ0": ".5f"}
_MOST_DIGITS = 10


def prefixed(unit: str, size: float) -> tuple[str, float]:
    """The unit with the prefix that suits a value of this size, and how large that unit is."""
    if unit not in _PREFIXES or not 0 < size < math.inf:
        return unit, 1.0
    sign = 1 if unit == "Hz" else -1
    steps = min(max(sign * math.floor(math.log10(size) / 3), 0), 3)
    return _PREFIXES[unit][steps] + unit, 1000.0 ** (sign * steps)


def label(key: str) -> tuple[str, str]:
    """A key in words, and its unit."""
    stem, _, suffix = key.rpartition("_")
    name, unit = (stem, _UNITS[suffix]) if stem and suffix in _UNITS else (key, "")
    return name.replace("_", " ").replace(".", ": "), unit


def sigma_key(key: str) -> str:
    """Where a summary keeps the sigma of a value."""
    stem, _, unit = key.rpartition("_")
    return f"{stem}.sigma_{unit}"


def _decimals(centre: float, spread: float) -> int:
    """Two digits of the spread."""
    spread = max(spread, abs(centre) * 10.0 ** (2 - _MOST_DIGITS))
    return max(0, 1 - math.floor(math.log10(spread))) if 0 < spread < math.inf else 0


def shown(key: str, value: Any) -> str:
    """A value with its unit, and as many digits as mean something."""
    unit = label(key)[1]
    match value:
        case None | []:
            return "none"
        case bool():
            return "yes" if value else "no"
        case int():
            text = f"{value:,}"
        case float():
            unit, size = prefixed(unit, abs(value))
            form = ".2e" if "error" in key or "leakage" in key else _DIGITS.get(unit, ".4g")
            text = format(value / size, ",.0f" if form == ".4g" and 1e4 <= abs(value / size) < 1e9 else form)
        case {"value": centre, "sigma": sigma}:
            unit, size = prefixed(unit, max(abs(centre), sigma))
            digits = _decimals(centre / size, sigma / size)
            text = f"{centre / size:.{digits}f} ± {sigma / size:.{digits}f}"
        case {"value": centre, "low": low, "high": high}:
            digits = _decimals(centre, (high - low) / 2)
            return f"{centre:.{digits}f} {unit}".rstrip() + f"  (95 %: {low:.{digits}f} to {high:.{digits}f})"
        case [*items]:
            sentences = any(isinstance(item, str) and " " in item for item in items)
            return ("\n" if sentences else ", ").join(shown(key, item) for item in items)
        case {**parts}:
            return "\n".join(f"{label(str(name))[0]} = {shown(str(name), part)}" for name, part in parts.items())
        case _:
            return "".join(one if one.isprintable() or one == "\n" else repr(one)[1:-1] for one in str(value))
    return f"{text} {unit}".rstrip()
