"""Priors on how design values and map shapes differ between engines with one data sheet."""

import math
from dataclasses import dataclass

import msgspec

from stream_monitor.arrays import FloatArray
from training.engine.design import Design


@dataclass(frozen=True)
class TunableParameter:
    """An uncertain value at the key `path` of a `Design`.

    `prior_std` applies to ln(value − lower_bound), or to the value if `lower_bound` is None.
    """

    path: tuple[str, ...]
    prior_std: float
    lower_bound: float | None = None


# Each prior is (prior_std, lower_bound).
_COMPRESSOR_MAP_PRIORS = {
    "flow_slope": (0.22, 0),
    "flow_bend": (0.7, None),
    "work_slope": (0.1, 0),
    "work_bend": (0.15, None),
    "droop": (0.5, 0),
    "droop_growth": (0.5, None),
    "efficiency_slope": (0.07, None),
    "efficiency_bend": (0.5, 0),
    "loading_slope": (0.08, None),
    "loading_bend": (0.5, 0),
}
_TURBINE_MAP_PRIORS = {
    "choking": (0.35, 1),
    "flow_slope": (0.05, None),
    "efficiency_slope": (0.12, None),
    "efficiency_bend": (0.4, 0),
}
_CYCLE_PRIORS = {
    "mass_flow": (0.3, 0),
    "bypass_ratio": (0.1, 0),
    "turbine_temperature": (0.06, 0),
    "bypass_loss": (0.4, 0),
    "dynamic_head": (0.4, 0),
}
_COMPRESSOR_PRIORS = {"pressure_ratio": (0.3, 1), "efficiency": (0.02, None), "duct_loss": (0.4, 0)}
_TURBINE_PRIORS = {"efficiency": (0.02, None), "vane_cooling": (0.5, 0), "blade_cooling": (0.5, 0)}


def list_map_parameters(design: Design) -> list[TunableParameter]:
    groups = [("compressors", _COMPRESSOR_MAP_PRIORS), ("turbines", _TURBINE_MAP_PRIORS)]
    return [
        TunableParameter((group, name, "map", key), *prior)
        for group, table in groups
        for name in getattr(design, group)
        for key, prior in table.items()
    ]


def list_design_parameters(design: Design) -> list[TunableParameter]:
    groups = [("compressors", _COMPRESSOR_PRIORS), ("turbines", _TURBINE_PRIORS)]
    component_parameters = [
        TunableParameter((group, name, key), *prior)
        for group, table in groups
        for name in getattr(design, group)
        for key, prior in table.items()
    ]
    speed_parameters = [
        TunableParameter(("compressors", name, "speed"), 0.5, 0) for name in design.leaks
    ]
    return [
        *(TunableParameter((key,), *prior) for key, prior in _CYCLE_PRIORS.items()),
        *component_parameters,
        *speed_parameters,
    ]


def perturb_design(
    design: Design, parameters: list[TunableParameter], z_scores: FloatArray
) -> Design:
    """Return `design` with each of `parameters` shifted by its z-score times `prior_std`."""
    design_table = msgspec.to_builtins(design)
    for parameter, z_score in zip(parameters, z_scores.tolist(), strict=True):
        *parent_keys, key = parameter.path
        table = design_table
        for parent_key in parent_keys:
            table = table[parent_key]
        shift, lower_bound = z_score * parameter.prior_std, parameter.lower_bound
        value = table[key]
        table[key] = (
            value + shift
            if lower_bound is None
            else lower_bound + (value - lower_bound) * math.exp(shift)
        )
    return msgspec.convert(design_table, Design)
