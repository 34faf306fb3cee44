"""The radio and millimetre lines that cubeflow knows by name."""

import re
from typing import Any, NamedTuple

from cubeflow.core.errors import CubeflowError, SettingError
from cubeflow.core.quantities import HI_HZ, frequency_hz

UNKNOWN = "unknown"


class Line(NamedTuple):
    """A transition."""

    name: str
    rest_hz: float
    # Its L′ over that of CO(1-0) in a star-forming galaxy, chosen to within a factor of two or three.
    # A blind search does not propose a line that has none.
    ratio: float = 0.0


def _ladder(species: str, *steps: tuple[float, float]) -> list[Line]:
    return [Line(f"{species}({j + 1}-{j})", 1e9 * ghz, ratio) for j, (ghz, ratio) in enumerate(steps)]


# Laboratory frequencies in GHz, as Splatalogue lists them.
# fmt: off
LINES = [
    *_ladder(
        "CO", (115.2712018, 1), (230.538, 0.8), (345.7959899, 0.6), (461.0407682, 0.4), (576.2679305, 0.28),
        (691.4730763, 0.19), (806.651806, 0.12), (921.7997, 0.07), (1036.912393, 0.04), (1151.985452, 0.025),
        (1267.014486, 0.015), (1381.995105, 0.009), (1496.922909, 0.005),
    ),
    *_ladder("13CO", (110.2013543, 0.07), (220.3986842, 0.05), (330.5879653, 0.03), (440.7651735, 0.02)),
    *_ladder("C18O", (109.7821734, 0.015), (219.5603541, 0.012), (329.3305525, 0.01)),
    *_ladder("HCN", (88.6316022, 0.06), (177.2611115, 0.04), (265.8864343, 0.03), (354.5054779, 0.02)),
    *_ladder("HCO+", (89.1885247, 0.05), (178.3750563, 0.04), (267.5576259, 0.03), (356.734223, 0.02)),
    *_ladder("HNC", (90.663568, 0.025), (181.324758, 0.02), (271.981142, 0.012), (362.630303, 0.008)),
    *_ladder("CN", (113.49097, 0.05), (226.874781, 0.03)),
    *_ladder("CS", (48.9909549, 0), (97.9809533, 0.015), (146.9690287, 0.01), (195.9542109, 0),
             (244.9355565, 0), (293.9120865, 0), (342.8828503, 0)),
    *_ladder("[CI]", (492.160651, 0.15), (809.34197, 0.08)),
    *(Line(name, 1e9 * ghz, ratio) for name, ghz, ratio in (
        ("[CII]158", 1900.5369, 0.9), ("[NII]205", 1461.13141, 0.1), ("[NII]122", 2459.3801, 0.04),
        ("[OI]145", 2060.069, 0.05), ("[OI]63", 4744.777, 0.04), ("[OIII]88", 3393.00624, 0.16),
        ("H2O(110-101)", 556.935988, 0.01), ("H2O(211-202)", 752.033143, 0.04),
        ("H2O(202-111)", 987.926759, 0.03), ("H2O(312-303)", 1097.36479, 0.015),
        ("H2O(321-312)", 1162.911602, 0.02), ("H2O(422-413)", 1207.63873, 0.008),
        ("H2O(220-211)", 1228.788719, 0.01), ("H2O(616-523)", 22.23508, 0), ("H2O(313-220)", 183.310087, 0),
        ("OH1612", 1.612231, 0), ("OH1665", 1.6654018, 0), ("OH1667", 1.667359, 0), ("OH1720", 1.72053, 0),
        ("NH3(1,1)", 23.6944955, 0), ("NH3(2,2)", 23.7226333, 0), ("N2H+(1-0)", 93.1737, 0),
    )),
    Line("HI", HI_HZ),
]
# fmt: on


def line_at(rest_hz: float | None) -> Line | None:
    """The line that a header's rest frequency names, to the digits that people type.

    Any other value may be only the middle of a spectral window, or a line as it is observed.

    >>> line_at(115.27e9).name, line_at(98e9)
    ('CO(1-0)', None)
    """
    if not rest_hz:
        return None
    nearest = min(LINES, key=lambda line: abs(line.rest_hz - rest_hz))
    # Below 2 GHz lines are few, and 1.42 GHz can only mean HI.
    tolerance = 1e-3 if rest_hz < 2e9 else 3e-5
    return nearest if abs(rest_hz / nearest.rest_hz - 1) < tolerance else None


def line_named(line: Any) -> Line:
    """From a name in any usual spelling, or from a rest frequency.

    >>> line_named("12co J=2→1").name, line_named("CII").name, line_named("241.8GHz").name
    ('CO(2-1)', '[CII]158', '241.8 GHz')
    """
    if key := _key(str(line)):
        found = [each for each in LINES if _key(each.name) == key]
        # A species alone will do if it has one line, but CI is no short form of CII.
        found = found or [each for each in LINES if re.fullmatch(rf"{re.escape(key)}\d+", _key(each.name))]
        if len(found) == 1:
            return found[0]
        if found:
            raise SettingError(f"line {line!r} may be any of {', '.join(each.name for each in found)}")
    try:
        hz = frequency_hz(line, "line")
    except CubeflowError:
        raise SettingError(
            f"line {line!r} must be a name such as CO(2-1), 13CO(1-0), [CI](1-0), [CII] or H2O(211-202), "
            "or a rest frequency such as 241.8GHz"
        ) from None
    return line_at(hz) or Line(f"{hz / 1e9:.9g} GHz", hz)


def _key(name: str) -> str:
    name = name.lower().translate(str.maketrans("₂₃¹³⁸⁺²", "23138+2"))
    return re.sub(r"^12(?=co)|j\s*=|(um|µm|μm)$|[^a-z\d+.]", "", name.strip())
