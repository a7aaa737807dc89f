"""Extend a bundle's network with faults that differ from its fitted signatures.

A bundle has one signature for each part, at the fleet's usual ratio of flow change to efficiency
loss. The other ratios come from its influence matrix, so a bundle of any format version gets them.
Together they are a Gaussian mixture over both health values of each component.
"""

import math
from functools import cache

import numpy as np
from msgspec.structs import replace

from stream_monitor.bundle.manifest import (
    BLEED_VALVE,
    MAX_SIGNATURE_FACTORS,
    Cause,
    Mode,
    Network,
    Prior,
)
from stream_monitor.pipeline.diagnosis.parameters import (
    OTHER_FLOW_RATIOS,
    OTHER_MAP_FACTOR_SCALE,
    OTHER_MAP_SHARE,
    OTHER_MAP_SPEED_ERROR,
    FlowRatio,
)
from stream_monitor.pipeline.model import EngineModel

SPEED_UNITS = ("rpm", "%", "%rpm", "percent", "hz", "1/min", "min-1", "rad/s")  # in lower case


@cache
def build_extended_network(model: EngineModel) -> Network:
    """The bundle's network, plus other flow ratios and other component maps."""
    return _add_other_maps(_add_flow_ratios(model), model)


def _add_other_maps(network: Network, model: EngineModel) -> Network:
    """Give each single fault of a part a second mode, whose signature varies more.

    The fan gets none: its widened signature would also cover a fault of the next compressor.
    """
    parts = [*model.manifest.components[1:], BLEED_VALVE]
    sensors = [model.manifest.sensors[column] for column in model.outputs.columns]
    speeds = np.eye(len(sensors))[[sensor.unit.lower() in SPEED_UNITS for sensor in sensors]]
    causes, modes, indices = list(network.causes), [], []
    for cause_index, cause in enumerate(model.manifest.network.causes):
        if cause.name not in parts:
            continue
        for index, mode in enumerate(model.manifest.network.modes):
            if mode.cause == cause_index and 0 < mode.mean < cause.classes[-1]:
                indices.append(index)
                modes.append(replace(mode, cause=len(causes)))
        factors = [
            *(OTHER_MAP_FACTOR_SCALE * np.array(cause.signature_factors)).tolist(),
            *(OTHER_MAP_SPEED_ERROR * speeds * cause.signature).tolist(),
        ]
        causes.append(replace(cause, signature_factors=factors))
    return append_modes(replace(network, causes=causes), indices, modes, OTHER_MAP_SHARE)


def append_modes(network: Network, indices: list[int], modes: list[Mode], share: float) -> Network:
    """Append `modes`, each of which takes `share` of the single prior of its mode in `indices`."""

    def divide_prior(prior: Prior) -> Prior:
        single = np.array(prior.single)
        variants = share * single[indices]
        single[indices] -= variants
        return replace(prior, single=[*single.tolist(), *variants.tolist()])

    return replace(
        network,
        modes=network.modes + modes,
        sudden=divide_prior(network.sudden),
        gradual=divide_prior(network.gradual),
    )


def _add_flow_ratios(model: EngineModel) -> Network:
    """Add a cause for each component and each of `OTHER_FLOW_RATIOS`."""
    network = model.manifest.network
    causes, modes = list(network.causes), list(network.modes)
    variants: dict[int, list[tuple[int, float]]] = {}  # by mode: (its variant, the prior's share)
    for cause_index, cause in enumerate(network.causes):
        if cause.name not in model.manifest.components:
            continue
        for ratio in OTHER_FLOW_RATIOS[model.manifest.component_kinds[cause.name]]:
            for mode_index, mode in enumerate(network.modes):
                if mode.cause == cause_index and 0 < mode.mean < ratio.max_mean_size:
                    variants.setdefault(mode_index, []).append((len(modes), ratio.share))
                    modes.append(Mode(len(causes), mode.mean, mode.deviation))
            causes.append(_derive_cause(model, cause, ratio))

    # Pairs dominate the time of a query, so a variant is paired with no sensor and no variant.
    pair_variants = [
        (pair_index, mode_index, (variant, other))
        for pair_index, pair in enumerate(network.pairs)
        for mode_index, other in (pair, pair[::-1])
        for variant, _ in variants.get(mode_index, [])
        if not causes[modes[other].cause].signed
    ]

    def divide_prior(prior: Prior) -> Prior:
        # A fleet's history raises the prior of the wear that it shows, which has the fitted ratio.
        names = [causes[mode.cause].name for mode in network.modes]
        totals = {names[index]: 0.0 for index in variants}
        for index in variants:
            totals[names[index]] += prior.single[index]
        single, pair = prior.single + [0.0] * (len(modes) - len(network.modes)), list(prior.pair)
        for mode_index, mode_variants in variants.items():
            for variant, share in mode_variants:
                single[variant] = (
                    share
                    * prior.single[mode_index]
                    * min(totals.values())
                    / totals[names[mode_index]]
                )
                single[mode_index] -= single[variant]
        for pair_index, mode_index, (variant, _) in pair_variants:
            pair.append(prior.pair[pair_index] * single[variant] / prior.single[mode_index])
            pair[pair_index] -= pair[-1]
        return replace(prior, single=single, pair=pair)

    return replace(
        network,
        causes=causes,
        modes=modes,
        pairs=network.pairs + [pair for _, _, pair in pair_variants],
        sudden=divide_prior(network.sudden),
        gradual=divide_prior(network.gradual),
    )


def _derive_cause(model: EngineModel, fitted: Cause, ratio: FlowRatio) -> Cause:
    """Its first factor varies the ratio. The others are the variation between component maps."""
    name, influence = str(fitted.name), model.reference.influence[0].astype(float)
    column = 2 * model.manifest.components.index(name)
    flow_sign = 1 if model.manifest.component_kinds[name] == "turbine" else -1
    plane = np.array([-influence[:, column], flow_sign * influence[:, column + 1]])
    cosine, sine = math.cos(math.atan(ratio.mean)), math.sin(math.atan(ratio.mean))
    signature, tangent = np.array([[cosine, sine], [-sine, cosine]]) @ plane
    factors = [(ratio.angle_std * tangent).tolist(), *fitted.signature_factors]
    return replace(
        fitted, signature=signature.tolist(), signature_factors=factors[:MAX_SIGNATURE_FACTORS]
    )
