"""The gas-path net: one net for each element, connected in gas-path order."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from training.engine import Engine
from training.hybrid.blocks import ResidualBlock, Standardizer
from training.hybrid.features import AIR_FEATURE_COUNT, SIMILARITY_FEATURE_COUNT, OperatingFeatures
from training.hybrid.simulation import SimulatedPoints

_HEALTH_SCALE = 2.5  # percent
_MATCHING_WIDTHS = (48, 48)
_COMPONENT_WIDTHS = (12,)
_READOUT_WIDTHS = (16,)


@dataclass(frozen=True)
class GasPathEstimate:
    """The net's outputs. The shapes and units are those of the fields of `SimulatedPoints`."""

    state: Tensor
    stations: Tensor
    sensors: Tensor


class GasPathNet(nn.Module):
    """A surrogate of the thermodynamic model.

    The matching net replaces the solver: it predicts speeds, loadings and fuel flow in one pass.
    Each element's net maps its inlet station, speed, loading and health to its exit station. The
    readout maps the stations to sensors.
    """

    def __init__(self, engine: Engine, sample: SimulatedPoints) -> None:
        super().__init__()
        self.features = OperatingFeatures(engine, sample.inputs)
        self.state_standardizer = Standardizer(sample.state)
        self.station_standardizer = Standardizer(sample.stations)
        self.sensor_standardizer = Standardizer(sample.sensors)
        self.health_count = len(engine.health_names)
        self.wiring = _build_wiring(engine)
        features = self.features(sample.inputs)
        state = self.state_standardizer(sample.state)
        stations = self.station_standardizer(sample.stations)
        matching_inputs = self._build_matching_inputs(features, sample.health)
        self.matching = ResidualBlock(matching_inputs, state, _MATCHING_WIDTHS)
        self.components = nn.ModuleDict()

        def add_element_net(name: str, inlet: Tensor) -> Tensor:
            outlet = stations[:, len(self.components)]
            self.components[name] = ResidualBlock(inlet, outlet, _COMPONENT_WIDTHS)
            return outlet

        readout_inputs = _build_readout_inputs(
            features, state, self._traverse_gas_path(matching_inputs, state, add_element_net)
        )
        self.readout = ResidualBlock(
            readout_inputs, self.sensor_standardizer(sample.sensors), _READOUT_WIDTHS
        )

    def forward(self, features: Tensor, health: Tensor) -> GasPathEstimate:
        matching_inputs = self._build_matching_inputs(features, health)
        state = self.matching(matching_inputs)
        outlets = self._traverse_gas_path(
            matching_inputs, state, lambda name, inlet: self.components[name](inlet)
        )
        return GasPathEstimate(
            self.state_standardizer.invert_transform(state),
            self.station_standardizer.invert_transform(torch.stack(outlets, 1)),
            self.sensor_standardizer.invert_transform(
                self.readout(_build_readout_inputs(features, state, outlets))
            ),
        )

    @torch.no_grad()
    def randomize_weights(self) -> None:
        """Replace every weight with a small random value, discarding the initial fit."""
        for weights in self.parameters():
            weights.normal_(std=0.05)

    def _build_matching_inputs(self, features: Tensor, health: Tensor) -> Tensor:
        health = self.features.add_bleeds(health, features)
        return torch.cat([features[:, :SIMILARITY_FEATURE_COUNT], health / _HEALTH_SCALE], 1)

    def _traverse_gas_path(
        self,
        matching_inputs: Tensor,
        state: Tensor,
        evaluate_element: Callable[[str, Tensor], Tensor],
    ) -> list[Tensor]:
        available_values = torch.cat([matching_inputs, state], 1)
        outlets: dict[str, Tensor] = {}
        for name, (selector, sources) in self.wiring.items():
            inlet = [
                available_values @ selector.to(available_values.dtype),
                *(outlets[source] for source in sources),
            ]
            outlets[name] = evaluate_element(name, torch.cat(inlet, 1))
        return list(outlets.values())


def _build_readout_inputs(features: Tensor, state: Tensor, outlets: list[Tensor]) -> Tensor:
    return torch.cat([features[:, :AIR_FEATURE_COUNT], state, *outlets], 1)


def _build_wiring(engine: Engine) -> dict[str, tuple[Tensor, list[str]]]:
    """Return, for each element, the selection matrix of its inputs and its upstream stations."""
    design = engine.cycle.design
    columns = ["temperature", "ram", "power", *engine.health_names, *engine.cycle.unknowns]
    wiring = {}
    upstream: list[str] = []
    for name in engine.cycle.design_point.stations:
        if name == "burner":
            element_columns = ["fuel", "hpc.leak"]
        else:
            spool = design.get_driving_turbine(name) if name in design.compressors else name
            element_columns = [
                f"{spool}.speed",
                *(f"{name}.{key}" for key in ("loading", "efficiency", "flow")),
            ]
        column_indices = [columns.index(column) for column in ["temperature", *element_columns]]
        coolant = ["hpc"] if name in design.turbines else []
        wiring[name] = (torch.eye(len(columns))[:, column_indices], upstream + coolant)
        upstream = [name]
    return wiring
