"""The tuned constants with which the Bayesian network is fitted, each with its unit and origin.

"The fleet paper" is *Probabilistic Model for Aero-Engines Fleet Condition Monitoring*. "Assumed"
marks a value that was set by judgment, with no recorded measurement or sensitivity study of its
own. docs/fault-isolation.md scores the values together, on simulated engines only.

A size is in per cent for a component (the hypotenuse of its efficiency and flow changes) and for a
leak (its flow), and in σ for a sensor bias. σ is the standard deviation of one reading's noise.
"""

from collections.abc import Mapping
from typing import NamedTuple

# Severity classes: the sizes at which VL, L, M and H begin.

COMPONENT_CLASS_EDGES = (0.3, 1.1, 2.2, 4.4)  # %; L and M are the fleet paper's, the rest assumed
LEAK_CLASS_EDGES = (0.3, 0.6, 2.0, 5.0)  # %; the paper's L and M leaks are 1.5 and 3; else assumed
SENSOR_CLASS_EDGES = (1.0, 2.5, 4.0, 12.0)  # σ; assumed

# Modes: the (mean, standard deviation) of a cause's size. A cause's first mode is wide, and
# represents that cause in a pair. All are assumed.

# %. Wide, VL, L, H, and an unreported repair. Their probabilities are fitted to simulated faults.
COMPONENT_MODES = ((2.6, 0.9), (0.6, 0.3), (1.75, 0.35), (5.0, 2.5), (-1.5, 1.2))
# σ, each with its probability.
SENSOR_MODES = {(0.0, 8.0): 0.3, (5.0, 1.5): 0.3, (-5.0, 1.5): 0.3, (0.0, 40.0): 0.1}
# Multiples of the mean simulated recovery, each with its probability.
RECOVERY_MODES = {(1.0, 0.8): 0.8, (3.0, 2.0): 0.2}


class PriorRates(NamedTuple):
    """The prior probability of one cause of each kind."""

    component: float  # also applies to a leak
    sensor: float
    recovery: float
    unexplained: float
    second_cause: float  # that a fault has a second cause
    observed_wear: Mapping[str | None, float] = {}  # by component; added to `component`


# Probabilities for a step, and for the change since the initial baseline. All are assumed.
SUDDEN_RATES = PriorRates(
    component=6e-3, sensor=1.5e-3, recovery=5e-3, unexplained=1e-5, second_cause=0.02
)
GRADUAL_RATES = PriorRates(
    component=2e-3, sensor=1e-4, recovery=1e-2, unexplained=1e-6, second_cause=0.02
)
# The fraction of its flights that an engine which wears to class L spends in L or above. Assumed.
DEGRADED_FLIGHT_FRACTION = 0.1

# Simulated faults, from which the signatures are fitted.

FAULTS_PER_SIMULATOR = 24  # faults for each cause; a sample size
# %. The fleet paper's training range, larger faults, and unreported repairs. The last two ranges
# and the probabilities are assumed.
FAULT_SIZE_RANGES = ((0.2, 3.3), (3.3, 6.0), (-3.0, -0.3))
FAULT_SIZE_RANGE_PROBABILITIES = (0.8, 0.1, 0.1)
# Radians, in the plane of efficiency and flow. The mean angle is the fleet paper's flow ratio; the
# standard deviation and the maximum are assumed.
FAULT_ANGLE_STD = 0.15
MAX_FAULT_ANGLE = 1.5
# A component's wear directions come from the history if this many engines reach class L. Assumed.
MIN_DEGRADED_ENGINES = 5
OBSERVED_DIRECTION_PROBABILITY = 0.75  # that a simulated fault takes such a direction; assumed
INPUT_BIAS_RANGE = (3, 10)  # σ; assumed
# Output σ for each σ of an input's bias. An input with a smaller effect gets no cause. Assumed.
MIN_INPUT_BIAS_EFFECT = 0.1
OVERHAUL_PROBABILITY = 0.2  # that a simulated recovery is an overhaul and not a wash; assumed
OVERHAUL_AGE_RANGE = (500, 4000)  # cycles; assumed

# Model error and normal wear.

SIGNATURE_RELATIVE_ERROR = 0.1  # a real signature's error, as a fraction of the shift; assumed
WEAR_AGE_RANGE = (700, 1300)  # cycles; centred on the 1,000 that define `wear_covariance`
UNOBSERVED_WEAR_FACTOR = 2.0  # multiplies the simulated wear rate if no wear was observed; assumed
# σ. Error that averaging does not remove: of any sensor, and of a coarsely rounded one. Assumed.
MIN_MODEL_ERROR_STD = 0.08
QUANTIZED_MODEL_ERROR_STD = 2.0
# The fraction of the model error's variance that persists, because an engine's flight conditions
# are autocorrelated. Assumed.
PERSISTENT_ERROR_FRACTION = 0.3
MODEL_ERROR_SAMPLE_COUNT = 200  # flight conditions for each simulator; a sample size

# Noise and drift, estimated from a history.

ENVELOPE_SAMPLE_COUNT = 4000  # simulated readings; a sample size
MAX_SAMPLED_HEALTH = 4  # %; clips the draws from the health prior; assumed
MAX_HISTORY_READINGS = 150_000  # a longer history is subsampled, to bound the run time
# Lower bounds of `fleet_std`: as a fraction of the reference value, and in σ. Assumed.
MIN_RELATIVE_FLEET_STD = 0.01
MIN_FLEET_STD = 1.5
MIN_PHASE_READINGS = 200  # readings needed to estimate one phase's noise covariance; assumed
# A ratio of variances. Stops one badly modelled phase from masking faults in the others. Assumed.
MAX_PHASE_VARIANCE_RATIO = 2.0
DRIFT_LAG_READINGS = 30  # between the two readings whose difference measures drift; assumed
DRIFT_WINSOR_QUANTILE = 0.98  # limits the influence of steps on the mean drift; assumed
# Cycles. The upper bound allows for some wear in a fleet whose history shows none. Assumed.
DRIFT_TIME_CONSTANT_RANGE = (5.0, 60.0)
# A row is an outlier if its squared Mahalanobis distance exceeds factor × median + offset. Assumed.
OUTLIER_MEDIAN_FACTOR = 5
OUTLIER_DISTANCE_OFFSET = 10
ROBUST_COVARIANCE_ITERATIONS = 4  # assumed

# The model card's isolation table. These do not affect a diagnosis.

# Flights; the same as in the stream evaluation.
ISOLATION_FAULT_FLIGHTS = 10
ISOLATION_BASELINE_FLIGHTS = 30
# σ of residual that the best fit of another cause must leave; the conventional three-sigma limit.
MIN_ISOLATION_DISTANCE = 3.0
