"""The description of an engine type in a bundle. Training writes it and the pipeline reads it.

`field(name=...)` gives the key in stored manifests where it differs from the attribute.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

FORMAT_VERSION = 2
MAX_SIGNATURE_FACTORS = 3  # directions in which one cause's shift can deviate from its signature
# Names of causes, apart from the components.
BLEED_VALVE = "bleed_valve"
UNEXPLAINED = "unexplained"
SENSOR_PREFIX = "sensor:"

Matrix = list[list[float]]
ComponentKind = Literal["compressor", "turbine"]


def compute_noise_std(absolute_noise: Any, relative_noise: Any, value: Any) -> Any:
    """The standard deviation of one reading of `value`. Takes scalars or arrays that broadcast."""
    return (absolute_noise**2 + (relative_noise * value) ** 2) ** 0.5


class Sensor(Struct, frozen=True, kw_only=True):
    """One measured value. Every number is in `unit`.

    An `input` sets the operating point (flight condition, power, vanes), an `output` is predicted
    by the model, and a `channel` (oil, vibration) is outside the gas path.
    """

    name: str
    unit: str  # in pint's notation; "" if dimensionless
    role: Literal["input", "output", "channel"]
    bounds: tuple[float, float]  # physically possible
    typical: tuple[float, float]  # the range of healthy engines across the envelope
    reference: float  # a nominal engine at the reference condition
    noise: float = 0.0  # the two terms of `compute_noise_std`
    relative_noise: float = 0.0
    optional: bool = False  # its absence raises no alert
    may_repeat: bool = False  # commanded or coarsely rounded, so a constant value is not frozen
    is_difference: bool = False  # such as a margin; converting its unit adds no offset
    limits: tuple[float | None, float | None] = (None, None)  # a channel's default alert limits
    redlines: tuple[float | None, float | None] = (None, None)  # the defaults, low and high

    def compute_noise_std(self, value: Any) -> Any:
        return compute_noise_std(self.noise, self.relative_noise, value)


class EgtMargin(Struct, frozen=True, kw_only=True):
    """margin = redline − (hot_day + gain × the engine's EGT above nominal at the reference)."""

    sensor: str
    redline: float
    hot_day: float  # a nominal engine's EGT at take-off on the hot day
    gain: float
    phase: str | None = None  # the phase that gives a margin; every phase if null
    ratings: dict[str, float] = {}  # `hot_day` at each thrust rating other than the default
    # (inputs,) or empty. The bracket is less input_slopes · (inputs − input_origin): how the EGT of
    # the margin's phase depends on the inputs beyond what the net predicts.
    input_slopes: list[float] = []
    input_origin: list[float] = []
    input_range: Matrix = []  # (2, inputs) to which the inputs are clipped for it
    noise: float | None = None  # σ of one margin; that of the sensor × `gain` if null
    is_rated: bool = True  # false if `hot_day` may be at the speeds flown, and not at a rating


class Exhaust(Struct, frozen=True):
    """The output that is monitored for a rapid rise of exhaust gas temperature.

    In a trend type it is the channel that gives the EGT margin.
    """

    sensor: str
    per_kelvin: float  # the sensor's units in one kelvin


class FuelSensitivity(Struct, frozen=True):
    """Per cent of fuel flow at constant thrust, per unit of a component's estimated health."""

    efficiency: float
    flow: float


class Gaussian(Struct, frozen=True):
    mean: list[float]
    covariance: Matrix


class Correction(Struct, frozen=True, kw_only=True):
    """The parameters of the inversion, apart from the nets."""

    health_prior: Matrix  # (health, health) covariance, per cent squared
    readings: Gaussian  # inputs then outputs over the envelope; imputes a missing input
    # (outputs,) standard deviation of healthy engines about the model, in units of noise
    fleet_std: list[float] = field(name="spread")


class Mode(Struct, frozen=True):
    """One state of a cause node: its size is normally distributed, and scales the signature."""

    cause: int
    mean: float
    deviation: Annotated[float, Meta(gt=0)]


class Cause(Struct, frozen=True, kw_only=True):
    """At size a, the shift is a × signature + the mode's RMS size × Σ N(0, 1) × factor."""

    name: str | None  # null for a change that is no fault, such as an unreported wash
    signature: list[float]  # (outputs,) in units of noise
    # (factors, outputs)
    signature_factors: Annotated[Matrix, Meta(max_length=MAX_SIGNATURE_FACTORS)] = field(
        name="spread"
    )
    classes: tuple[float, float, float, float]  # the sizes at which VL, L, M and H begin
    signed: bool = False  # a negative size is a fault too


class Prior(Struct, frozen=True, kw_only=True):
    """The product of the cause nodes' CPTs: a probability for each joint state."""

    healthy: float = field(name="sound")
    unexplained: float
    single: list[float]  # for each mode
    pair: list[float]  # for each of the network's pairs


class Network(Struct, frozen=True, kw_only=True):
    """The Bayesian network. Its children are the reference residuals, in units of their noise."""

    causes: list[Cause]
    modes: list[Mode]
    pairs: list[tuple[int, int]]  # modes that can occur together
    sudden: Prior
    gradual: Prior
    noise: Matrix  # (outputs, outputs) covariance of one reading, common-mode errors included
    # (outputs, outputs) of the errors that averaging does not remove
    model_error_covariance: Matrix = field(name="floor")
    # each output's error as a fraction of the whole shift
    signature_relative_error: float = field(name="distortion")
    # (outputs, outputs) of normal wear over 1,000 cycles
    wear_covariance: Matrix = field(name="ageing")
    # cycles in which wear moves the outputs by one σ
    drift_time_constant: float = field(name="pace")
    power_gain: list[float]  # (outputs,) corrects the power setting for the inputs' errors


class LifeModel(Struct, frozen=True, kw_only=True):
    event: str  # what the life counts down to
    horizon: float  # cycles; `restricted_mean` is the expected value of min(life, horizon)
    alert_cycles: float  # by default an alert opens when the lower bound falls to this
    parameters: dict[str, Any]  # read only by the prognosis stage


class KnownAnswer(Struct, frozen=True):
    """Inputs of one net and its first output, verified at load."""

    inputs: dict[str, Matrix]
    output: list[float]


class Manifest(Struct, frozen=True, kw_only=True):
    """The health vector is each component's efficiency and flow in turn, then each leak."""

    format_version: int = FORMAT_VERSION
    engine_type: str
    description: str = ""
    sensors: list[Sensor]
    components: list[str]  # in gas-path order
    component_kinds: dict[str, ComponentKind]
    leaks: list[str]  # the compressors whose exit has a bleed valve
    exhaust: Exhaust | None = None
    egt: EgtMargin | None = None
    fuel_sensitivities: dict[str, FuelSensitivity] = {}  # by component; none in version 1
    correction: Correction
    network: Network
    life: LifeModel | None = None
    no_life_reason: str | None = None
    trained_on: dict[str, Any] = {}
    known_answers: dict[str, KnownAnswer] = {}  # by file name
    hashes: dict[str, str] = {}  # SHA-256 by file name

    @property
    def is_trend_type(self) -> bool:
        """It has no engine model: no nets, outputs or components."""
        return not self.components
