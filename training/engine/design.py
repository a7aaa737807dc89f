"""The complete design values of an engine. The field names are keys of the engine file."""

from typing import Annotated

from msgspec import Meta, Struct

from stream_monitor.bundle.manifest import ComponentKind
from training.engine.elements.maps import CompressorMap, Positive, TurbineMap

Ratio = Annotated[float, Meta(gt=1, le=100)]
Efficiency = Annotated[float, Meta(ge=0.5, le=1)]
LossFraction = Annotated[float, Meta(ge=0, le=0.3)]
Altitude = Annotated[float, Meta(ge=-1000, le=20_000)]  # m
IsaOffset = Annotated[float, Meta(ge=-80, le=60)]  # K
Mach = Annotated[float, Meta(ge=0, le=1)]


class Compressor(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pressure_ratio: Ratio
    efficiency: Efficiency  # isentropic
    speed: Positive  # rpm
    rated_speed: Positive  # rpm at which a sensor in percent reads 100
    duct_loss: LossFraction  # fraction of total pressure lost in the upstream duct
    map: CompressorMap


class Turbine(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    efficiency: Efficiency  # isentropic
    # Fractions of the HPC exit flow, mixed in before (vane) and after (blade) the rotor.
    vane_cooling: LossFraction
    blade_cooling: LossFraction
    shaft_efficiency: Efficiency = 0.995
    map: TurbineMap


class Design(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    altitude: Altitude = 0.0
    isa_offset: IsaOffset = 0.0
    mach: Mach = 0.0
    mass_flow: Positive  # kg/s
    bypass_ratio: Annotated[float, Meta(ge=0.1, le=40)]
    turbine_temperature: Annotated[float, Meta(ge=900, le=2100)]  # K, at the burner's exit
    heating_value: Annotated[float, Meta(ge=30, le=50)] = 43.1  # MJ/kg
    burner_loss: LossFraction = 0.045
    bypass_loss: LossFraction = 0.02
    exhaust_loss: LossFraction = 0.01
    dynamic_head: LossFraction = 0.05  # 1 − static / total pressure at a static tapping
    compressors: dict[str, Compressor]  # in gas-path order, the fan first
    turbines: dict[str, Turbine]  # in gas-path order

    @property
    def components(self) -> list[str]:
        return [*self.compressors, *self.turbines]

    @property
    def component_kinds(self) -> dict[str, ComponentKind]:
        """The kind of each component, in gas-path order."""
        return {
            name: "turbine" if name in self.turbines else "compressor" for name in self.components
        }

    @property
    def leaks(self) -> list[str]:
        """The core compressors, each of which can leak at its exit."""
        return list(self.compressors)[1:]

    @property
    def health_names(self) -> list[str]:
        """The health vector's entries: each component's efficiency and flow, then each leak."""
        pairs = [f"{name}.{kind}" for name in self.components for kind in ("efficiency", "flow")]
        return pairs + [f"{name}.leak" for name in self.leaks]

    @property
    def cooling_fraction(self) -> float:
        return sum(
            turbine.vane_cooling + turbine.blade_cooling for turbine in self.turbines.values()
        )

    def get_driving_turbine(self, compressor: str) -> str:
        """Return the name of the turbine that drives `compressor`, which also names the spool."""
        if len(self.turbines) == 1:
            return "hpt"
        return {"fan": "lpt", "lpc": "lpt", "ipc": "ipt", "hpc": "hpt"}[compressor]
