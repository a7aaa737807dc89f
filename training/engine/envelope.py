"""The monitored envelope: a union of boxes in altitude, ISA offset, Mach, power and controls."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.vq import vq
from scipy.spatial import KDTree

from stream_monitor.arrays import BoolArray, FloatArray
from training.engine.operating import AXES
from training.engine.spec import Spec

# The change along each of AXES that has about the same effect on the engine.
AXIS_SCALES = np.array([2000.0, 15.0, 0.12, 0.06])
_MIN_HALF_WIDTH = 0.03  # axis scales
_EXTRA_MARGINS = np.array([0.4, 1.0, 0.3, 0.4])  # axis scales, added to a history's range
_NOISE_MARGIN_FACTOR = 1.35
# K from ISA: the seasons that a fleet can meet near the ground and aloft, whichever its history
# shows. The model's corrected quantities make that a small extrapolation. They span −40 to +50 °C
# at sea level, and the usual polar and tropical days in cruise.
_SEASON_ALTITUDES, _COLDEST_OFFSETS, _HOTTEST_OFFSETS = (2000, 9000), (-55, -25), (35, 20)
_MAX_BOX_COUNT = 24
_MAX_SAMPLE_SIZE = 20_000
# A group with fewer points than this count, or than this fraction of all points, is an outlier.
_MIN_NEIGHBOR_COUNT = 5
_MIN_NEIGHBOR_FRACTION = 0.003


@dataclass(frozen=True)
class Envelope:
    centers: FloatArray  # (boxes, axes)
    half_widths: FloatArray  # (boxes, axes) of the operated range
    lower_bounds: FloatArray  # (boxes, axes) of what is inside, which includes the operated range
    upper_bounds: FloatArray
    weights: FloatArray  # (boxes,) fraction of the readings in each box
    axis_scales: FloatArray  # (axes,)

    @classmethod
    def from_spec(cls, spec: Spec) -> Envelope:
        """Return the single box that the engine file's `[envelope]` table declares."""
        controls = [spec.sensors[name].declared_range for name in spec.controls]
        low, high = np.array([*(getattr(spec.envelope, axis) for axis in AXES), *controls]).T
        axis_scales = np.r_[AXIS_SCALES, np.maximum(high - low, 1e-6)[len(AXES) :]]
        half_width = np.maximum((high - low) / 2, _MIN_HALF_WIDTH * axis_scales)
        center, half_width = ((low + high) / 2)[None], half_width[None]
        offset = _NOISE_MARGIN_FACTOR * half_width
        return cls(center, half_width, center - offset, center + offset, np.ones(1), axis_scales)

    @classmethod
    def from_conditions(cls, conditions: FloatArray) -> Envelope:
        """Fit boxes to a history's `conditions` (n, axes), excluding isolated points."""
        rows = np.random.default_rng(0).permutation(len(conditions))[:_MAX_SAMPLE_SIZE]
        conditions = conditions[rows]
        spans = np.ptp(np.quantile(conditions[:, len(AXES) :], [0.01, 0.99], axis=0), axis=0)
        axis_scales = np.r_[AXIS_SCALES, np.where(spans > 0, spans / 2, 1.0)]
        points = conditions / axis_scales
        points = points[_find_dense_points(points)]
        box_indices, _ = vq(points, find_cluster_centers(points, _MAX_BOX_COUNT))
        members = [points[box_indices == index] for index in np.unique(box_indices)]
        low, high = np.stack(
            [np.quantile(box_points, [0.002, 0.998], axis=0) for box_points in members], 1
        )
        half_widths = np.maximum((high - low) / 2, _MIN_HALF_WIDTH)
        weights = np.array([len(box_points) for box_points in members]) / len(points)
        # Other engines fly other routes in other weather, so an axis that varies gets an extra
        # margin. An axis held at set points, as on a test bed, gets none.
        mean_half_widths = weights @ half_widths
        is_varying = mean_half_widths > 2 * _MIN_HALF_WIDTH
        extra_margins = np.r_[_EXTRA_MARGINS, np.ones(len(axis_scales) - len(AXES))]
        max_offsets = _NOISE_MARGIN_FACTOR * half_widths + np.where(is_varying, extra_margins, 0)
        centers, max_offsets = (low + high) / 2 * axis_scales, max_offsets * axis_scales
        envelope = cls(
            centers,
            half_widths * axis_scales,
            centers - max_offsets,
            centers + max_offsets,
            weights,
            axis_scales,
        )
        axis = AXES.index("isa_offset")
        if not is_varying[axis]:
            return envelope
        altitudes = centers[:, AXES.index("altitude")]
        return envelope.extend_axis(
            axis,
            np.interp(altitudes, _SEASON_ALTITUDES, _COLDEST_OFFSETS),
            np.interp(altitudes, _SEASON_ALTITUDES, _HOTTEST_OFFSETS),
        )

    def extend_axis(self, axis: int, low: FloatArray | float, high: FloatArray | float) -> Envelope:
        """Return a copy in which each box contains `low` to `high` along `axis`."""
        lower_bounds, upper_bounds = self.lower_bounds.copy(), self.upper_bounds.copy()
        lower_bounds[:, axis] = np.minimum(lower_bounds[:, axis], low)
        upper_bounds[:, axis] = np.maximum(upper_bounds[:, axis], high)
        return replace(self, lower_bounds=lower_bounds, upper_bounds=upper_bounds)

    def widen_ranges(self, min_half_width: float = 0.0) -> Envelope:
        """Extend each operated range to its bounds, and to `min_half_width` axis scales."""
        centers = (self.lower_bounds + self.upper_bounds) / 2
        half_widths = np.maximum(self.upper_bounds - centers, min_half_width * self.axis_scales)
        return replace(self, centers=centers, half_widths=half_widths)

    def sample_conditions(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Draw (count, axes) conditions: a box by its weight, then a uniform point in it."""
        box_indices = rng.choice(len(self.weights), count, p=self.weights)
        unit_offsets = rng.uniform(-1, 1, (count, self.centers.shape[1]))
        conditions = self.centers[box_indices] + self.half_widths[box_indices] * unit_offsets
        conditions[:, AXES.index("mach")] = np.abs(conditions[:, AXES.index("mach")])
        return conditions

    def contains(self, conditions: FloatArray) -> BoolArray:
        inside = np.zeros(len(conditions), bool)
        for low, high in zip(self.lower_bounds, self.upper_bounds, strict=True):
            inside |= ((conditions >= low) & (conditions <= high)).all(1)
        return inside


def _find_dense_points(points: FloatArray) -> BoolArray:
    """Return a mask that is false for outliers by k-nearest-neighbor distance."""
    neighbor_count = max(_MIN_NEIGHBOR_COUNT, round(_MIN_NEIGHBOR_FRACTION * len(points)))
    neighbor_distance = KDTree(points).query(points, [neighbor_count + 1])[0][:, 0]
    return neighbor_distance <= max(2.5 * np.quantile(neighbor_distance, 0.95), 0.2)


def find_cluster_centers(points: FloatArray, max_count: int) -> FloatArray:
    """Return at most `max_count` k-means centers, with farthest-point initialization.

    No center is added once every point is within a distance of 0.5 from one.
    """
    centers = points[:1]
    distance = np.linalg.norm(points - points[0], axis=1)
    while len(centers) < max_count and distance.max() > 0.5:
        centers = np.r_[centers, points[None, distance.argmax()]]
        distance = np.minimum(distance, np.linalg.norm(points - centers[-1], axis=1))
    for _ in range(20):
        nearest, _ = vq(points, centers)
        centers = np.array([points[nearest == index].mean(0) for index in np.unique(nearest)])
    return centers
