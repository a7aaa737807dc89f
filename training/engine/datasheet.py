"""Complete a design from data-sheet values, with typical values as defaults for the rest."""

import math
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from training.engine.cycle import DesignError, size_cycle
from training.engine.design import Compressor, Design, LossFraction, Ratio, Turbine
from training.engine.elements.maps import Positive
from training.engine.elements.nozzle import compute_gross_thrust

TomlTable = dict[str, Any]

_POLYTROPIC_EFFICIENCY = 0.9
_JET_SPEED_RATIO = 0.8  # bypass over core jet speed; near the optimum for fuel burn
_TYPICAL_SPEEDS = {"fan": 5000.0, "ipc": 10_000.0, "hpc": 15_000.0}  # rpm at _TYPICAL_THRUST
_TYPICAL_THRUST = 120.0  # kN
_TURBINE_DEFAULTS = {
    "hpt": {"efficiency": 0.89, "vane_cooling": 0.1, "blade_cooling": 0.06, "map": {"choking": 4}},
    "ipt": {"efficiency": 0.9, "vane_cooling": 0.02, "blade_cooling": 0.01, "map": {"choking": 4}},
    "lpt": {"efficiency": 0.91, "vane_cooling": 0.02, "blade_cooling": 0, "map": {"choking": 2.5}},
}
_GEARBOX_EFFICIENCY = 0.99
_PRESSURE_RATIO_TOLERANCE = 0.03  # relative, between the component and overall pressure ratios


class DataSheet(Struct, frozen=True, kw_only=True):
    """The keys of `[cycle]` that are not design values themselves."""

    spools: Literal[1, 2, 3]
    booster: bool | None = None  # an LPC on the fan's spool; default: true if spools is 2
    gear_ratio: Positive = 1.0  # LP shaft over fan speed
    bypass_ratio: Positive
    pressure_ratio: Ratio  # overall
    thrust: Positive | None = None  # kN


def complete_design(cycle: TomlTable, components: dict[str, TomlTable]) -> Design:
    """Return the design from an engine file's `[cycle]` and `[components]` tables."""
    sheet = msgspec.convert(cycle, DataSheet)
    if (sheet.thrust is None) == ("mass_flow" not in cycle):
        raise DesignError("[cycle] needs either thrust or mass_flow, and not both")
    compressors = _build_compressors(sheet, components)
    turbines = _build_turbines(sheet, components)
    if unknown_names := components.keys() - compressors.keys() - turbines.keys():
        raise DesignError(
            f"this engine has no {min(unknown_names)}; "
            f"it has {', '.join([*compressors, *turbines])}"
        )
    overrides = {key: value for key, value in cycle.items() if key not in sheet.__struct_fields__}
    defaults = {"mass_flow": 1.0, "turbine_temperature": 1600.0, "bypass_ratio": sheet.bypass_ratio}
    component_designs = {"compressors": compressors, "turbines": turbines}
    design = msgspec.convert(defaults | overrides | component_designs, Design)
    if "turbine_temperature" not in cycle:
        design = _solve_turbine_temperature(design)
    if sheet.thrust is not None:
        design = replace(
            design,
            mass_flow=1000
            * sheet.thrust
            / float(size_cycle(design).design_point.compute_thrust(design)),
        )
    return design


def _convert_value(value: Any, target_type: Any, name: str) -> Any:
    """Convert `value` to `target_type`, or raise a DesignError that names the key `name`."""
    try:
        return msgspec.convert(value, target_type)
    except msgspec.ValidationError as error:
        raise DesignError(f"{name}: {error}") from error


def _merge_defaults(defaults: TomlTable, overrides: TomlTable) -> TomlTable:
    """Return `defaults` updated with `overrides`. The nested `map` tables are merged too."""
    map_parameters = overrides.get("map", {})
    return (
        defaults
        | overrides
        | {
            "map": defaults["map"] | map_parameters
            if isinstance(map_parameters, dict)
            else map_parameters
        }
    )


def _build_turbines(sheet: DataSheet, components: dict[str, TomlTable]) -> dict[str, Turbine]:
    names = {1: ["hpt"], 2: ["hpt", "lpt"], 3: ["hpt", "ipt", "lpt"]}[sheet.spools]
    defaults: dict[str, TomlTable] = {name: dict(_TURBINE_DEFAULTS[name]) for name in names}
    if sheet.gear_ratio != 1:
        defaults[names[-1]]["shaft_efficiency"] = _GEARBOX_EFFICIENCY
    return {
        name: _convert_value(
            _merge_defaults(defaults[name], components.get(name, {})), Turbine, name
        )
        for name in names
    }


def _build_compressors(sheet: DataSheet, components: dict[str, TomlTable]) -> dict[str, Compressor]:
    """Distribute the overall pressure ratio over the compressors, in gas-path order."""
    booster = sheet.spools == 2 if sheet.booster is None else sheet.booster
    names = ["fan", *["lpc"] * booster, *["ipc"] * (sheet.spools == 3), "hpc"]
    ratio_exponents = {"lpc": 0.15 if sheet.gear_ratio == 1 else 0.25, "ipc": 0.5, "hpc": 1.0}
    remaining_ratio = sheet.pressure_ratio
    compressors: dict[str, Compressor] = {}
    for name in names:
        overrides = components.get(name, {})
        loss = _convert_value(
            overrides.get("duct_loss", 0.003 if name == "fan" else 0.01),
            LossFraction,
            f"{name}.duct_loss",
        )
        if name == "fan":
            ratio = min(1 + 2 / sheet.bypass_ratio**0.65, 2.5, remaining_ratio**0.4)
        else:
            remaining_ratio /= 1 - loss
            ratio = remaining_ratio ** ratio_exponents[name]
        if ratio <= 1:
            raise DesignError(f"the overall pressure_ratio is too low for the {name}")
        ratio = _convert_value(
            overrides.get("pressure_ratio", ratio), Ratio, f"{name}.pressure_ratio"
        )
        remaining_ratio /= ratio
        if name == "lpc" or (name == "hpc" and sheet.spools == 1):
            speed = compressors["fan"].speed * sheet.gear_ratio
        else:
            speed = _TYPICAL_SPEEDS[name] * math.sqrt(
                _TYPICAL_THRUST / (sheet.thrust or _TYPICAL_THRUST)
            )
        speed = _convert_value(overrides.get("speed", speed), Positive, f"{name}.speed")
        work = ratio ** (2 / 7) - 1
        defaults = {
            "pressure_ratio": ratio,
            "efficiency": work / (ratio ** (2 / 7 / _POLYTROPIC_EFFICIENCY) - 1),
            "speed": speed,
            "rated_speed": speed,
            "duct_loss": loss,
            "map": _get_typical_map(name if sheet.spools > 1 or name == "fan" else "lpc", work),
        }
        compressors[name] = _convert_value(_merge_defaults(defaults, overrides), Compressor, name)
    if abs(remaining_ratio - 1) > _PRESSURE_RATIO_TOLERANCE:
        overall_ratio = sheet.pressure_ratio / remaining_ratio
        raise DesignError(f"the compressors give an overall pressure_ratio of {overall_ratio:.1f}")
    return compressors


def _get_typical_map(name: str, work: float) -> TomlTable:
    if name == "fan":
        map_parameters = (0.9, 2.3, 0.25, -0.2, 0.6)
    elif name == "lpc":
        map_parameters = (1.6, 1.4, 0.25, -0.08, 0.2)
    else:
        # Upstream of a choked turbine, pressure ratio is proportional to flow × √work.
        map_parameters = (4.0, 1 / max(3.5 * work / (1 + work) - 0.5, 0.5), 0.06, -0.05, 0.15)
    keys = ("flow_slope", "work_slope", "droop", "efficiency_slope", "efficiency_bend")
    return dict(zip(keys, map_parameters, strict=True))


def _solve_turbine_temperature(design: Design) -> Design:
    """Return `design` with the lowest `turbine_temperature` that meets _JET_SPEED_RATIO.

    The temperature is found by bisection, to within 1 K.
    """
    low, high = 900.0, 1950.0
    while high - low > 1:
        middle = (low + high) / 2
        try:
            design_point = size_cycle(replace(design, turbine_temperature=middle)).design_point
            bypass, core = (
                compute_gross_thrust(inlet, design_point.flight.pressure) / inlet.flow
                for inlet in design_point.compute_nozzle_inlets(design).values()
            )
            is_sufficient = bool(bypass < _JET_SPEED_RATIO * core)
        except DesignError:
            is_sufficient = False
        low, high = (low, middle) if is_sufficient else (middle, high)
    return replace(design, turbine_temperature=high)
