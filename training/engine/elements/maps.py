"""Analytic component maps, scaled so that every quantity is 1 at the design point."""

from typing import Annotated

from msgspec import Meta, Struct
from torch import Tensor

Positive = Annotated[float, Meta(gt=0, le=1e7)]
Slope = Annotated[float, Meta(ge=-20, le=20)]

_SPEED_LINE_CURVATURE = 3.0  # exponential rate at which flow falls from choke towards stall


class CompressorMap(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A backbone curve near the working line, and speed lines that cross it.

    `speed` is ln corrected speed, `backbone` is ln corrected flow on the backbone at that speed,
    and `loading` is ln(ideal work / ideal work on the backbone).
    """

    flow_slope: Positive  # d ln flow / d ln speed along the backbone
    flow_bend: Slope = 1.0  # curvature that limits flow at high speed
    work_slope: Positive  # d ln ideal work / d ln flow along the backbone
    work_bend: Slope = 0.0
    droop: Positive  # −d ln flow / d loading along the design speed line
    droop_growth: Slope = 1.5  # rate at which `droop` increases at low flow
    efficiency_slope: Slope  # d ln efficiency / d ln flow along the backbone
    efficiency_bend: Positive
    loading_slope: Slope = 0.03  # d ln efficiency / d loading
    loading_bend: Positive = 0.6
    stall_loading: Positive = 0.18

    def compute_backbone(self, speed: Tensor) -> Tensor:
        return self.flow_slope * speed * (1 - self.flow_bend * speed)

    def compute_work(self, backbone: Tensor, loading: Tensor) -> Tensor:
        return (backbone * (self.work_slope + self.work_bend * backbone) + loading).exp()

    def compute_flow(self, backbone: Tensor, loading: Tensor) -> Tensor:
        droop = self.droop / _SPEED_LINE_CURVATURE * (-self.droop_growth * backbone).exp()
        return (backbone - droop * (_SPEED_LINE_CURVATURE * loading).expm1()).exp()

    def compute_efficiency(self, backbone: Tensor, loading: Tensor) -> Tensor:
        backbone_term = backbone * (self.efficiency_slope - self.efficiency_bend * backbone)
        return (backbone_term + loading * (self.loading_slope - self.loading_bend * loading)).exp()


class TurbineMap(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Stodola's ellipse for flow, and efficiency as a function of the blade-speed ratio.

    `speed` is ln corrected speed and `blade_speed` is ln blade-speed ratio.
    """

    choking: Positive  # the ellipse's exponent: 2 for many stages, more for a few
    flow_slope: Slope = 0.0  # d ln flow / d ln corrected speed
    efficiency_slope: Slope = 0.15  # d ln efficiency / d ln blade-speed ratio
    efficiency_bend: Positive = 0.5

    def compute_flow(self, speed: Tensor, pressure_ratio: Tensor, design_ratio: float) -> Tensor:
        ellipse = -(-self.choking * pressure_ratio.log()).expm1()
        return (ellipse / (1 - design_ratio**-self.choking)).sqrt() * (
            self.flow_slope * speed
        ).exp()

    def compute_efficiency(self, blade_speed: Tensor) -> Tensor:
        return (blade_speed * (self.efficiency_slope - self.efficiency_bend * blade_speed)).exp()
