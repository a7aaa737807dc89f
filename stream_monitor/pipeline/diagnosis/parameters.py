"""The tuned constants of the diagnosis. Each comment gives the unit, the meaning and the origin.

A variance is in multiples of one reading's noise. A time constant is the bundle's
`drift_time_constant`: the cycles in which wear moves the outputs by one σ. "Empirical" marks a
value that was set by trial on our simulated fleets. The false-alert and detection rates of
`stream-monitor-train evaluate` are its only evidence.
"""

import math
from typing import NamedTuple

# --- The Kalman filter of the baselines ---

# Readings of one phase before the first diagnosis. A design choice: the baseline's error is then
# about a third of one reading's.
WARM_UP_READINGS = 8
# Readings that must agree before a change from them is a step. One reading may be an outlier.
MIN_BASELINE_READINGS = 2
# Variance of a level of which nothing is known. A diffuse prior: 100σ exceeds any accepted shift.
DIFFUSE_VARIANCE = 1e4
# σ per time constant: the prior standard deviation of the trend. Empirical.
INITIAL_TREND_STD = 0.25
# Variance per time constant, and per time constant cubed, that is added to the level. The second
# is the integral of the trend's noise, `TREND_NOISE` / 3. The first is empirical.
LEVEL_NOISE, INTEGRATED_TREND_NOISE = 0.005, 0.03
# Variance of the trend per time constant. By definition of the time constant: the trend may change
# by one σ per time constant over ten of them, and a longer gap adds no more.
TREND_NOISE, MAX_TREND_NOISE_INTERVAL = 0.1, 10.0
# Time constants over which the trend is extrapolated across a gap. A design choice.
MAX_EXTRAPOLATION = 3
# Variance per unit of power squared of the slope, before and after the power has varied. Empirical.
# A fault moves the implied power slightly, and must not be taken for a steep slope.
CONSTRAINED_SLOPE_VARIANCE, FREE_SLOPE_VARIANCE = 9.0, 400.0
# Units of power, whose range is about 2. The slope is freed when the measured and the implied
# power both move this far from their means. Empirical: above the noise of the fuel flow.
MIN_MEASURED_POWER_CHANGE, MIN_IMPLIED_POWER_CHANGE = 0.2, 0.25
# Per reading: the smallest gain of those two means. A design choice.
MIN_POWER_MEAN_GAIN = 0.05

# --- The step detector ---

# Candidate onsets that are tracked at once, and readings for which one is tracked. Design choices
# that bound the size of a state and the time for a reading.
CANDIDATE_COUNT, MAX_CANDIDATE_AGE = 5, 40
# Readings. A candidate up to this age has too little evidence to be replaced. Empirical.
MIN_CANDIDATE_AGE = 2
# Probability for each candidate and test. Empirical. The network evaluates every step, so a false
# one raises no alert by itself.
FALSE_STEP_PROBABILITY = 5e-4
# Faults with the weakest signatures, each of which has a matched filter beside the χ² test.
# Empirical: a small compressor fault is only 3 to 4σ in one reading.
MATCHED_FILTER_COUNT = 3

# --- Sensor tracking ---

# Readings from which a new sensor's offset is learnt. A design choice: its error is then 0.25σ.
SETTLING_READINGS = 16
# Per reading: the gain of a sensor's availability. A design choice, as are the next two.
AVAILABILITY_GAIN = 0.15
# Availability below which a sensor is ignored (8 missing readings), and below which its offset is
# discarded (25).
MIN_AVAILABILITY, RESET_AVAILABILITY = 0.3, 0.02
# Variance of the shift that components cannot cause, when a new sensor's wear is imputed. It
# regularises a singular covariance.
WEAR_IMPUTATION_NOISE = 0.1

# --- Noise tracking ---

# Per reading: the smallest gain of a sensor's excess variance, and the count of readings that its
# prior of zero is worth. Empirical.
EXCESS_VARIANCE_GAIN, EXCESS_VARIANCE_PRIOR_READINGS = 0.025, 5
# Multiple of the current variance at which a squared innovation is clipped, so that the first
# readings of a fault are not taken for noise. Empirical.
MAX_SQUARED_INNOVATION = 7
# The same two values for the autocorrelation and the tail weight. Empirical.
AUTOCORRELATION_GAIN, AUTOCORRELATION_PRIOR_READINGS = 0.015, 10
# Subtracted from the noise scale and from the autocorrelation, so that the sampling error of those
# estimates, about as large, costs no sensitivity under the stated noise. Empirical.
NOISE_SCALE_TOLERANCE, AUTOCORRELATION_TOLERANCE = 0.15, 0.05
# Iterations of the winsorised mean of the sensors' variances. A design choice.
WINSORIZING_ITERATIONS = 3
# A design choice that limits the autocorrelation's factor on a variance to 9.
MAX_AUTOCORRELATION = 0.8
# Probability that a reading with Gaussian noise gets less than the full weight. Empirical.
OUTLIER_PROBABILITY = 0.15

# The tail weight is the mean of each reading's variance minus 1, clipped at the first value. Its
# excess over the second, which Gaussian noise stays below, inflates a variance by the third,
# because a mean of few readings has heavy tails too. Empirical.
MAX_TAIL_SAMPLE, TAIL_TOLERANCE, TAIL_FACTOR = 1.0, 0.08, 6.0

# --- The network's causes ---


class FlowRatio(NamedTuple):
    """A range of faults, by their ratio of flow change to efficiency loss."""

    mean: float  # positive if it lowers a compressor's flow, or raises a turbine's
    angle_std: float  # radians, in the plane of efficiency and flow
    share: float  # of the component's prior
    max_mean_size: float = math.inf  # per cent; a larger mode has only the fitted ratio


# For each kind of component, besides the fitted ratio. NASA's ProDiMES draws 1 to 2 for compressors
# and 0.5 to 1 for turbines, and deposits lower a turbine's flow. The σ make the ranges overlap, and
# the shares are assumed. The compressors' share and size limit are empirical: a large fault of a
# fan's efficiency looks like two medium faults, of the fan and the next compressor.
OTHER_FLOW_RATIOS = {
    "compressor": (FlowRatio(1.0, 0.25, 0.1, max_mean_size=4.0),),
    "turbine": (FlowRatio(0.6, 0.4, 0.25), FlowRatio(-1.0, 0.4, 0.1)),
}
# Heavy tails for the variation between component maps: this share of each part's prior has
# signature factors that are this many times the fitted ones. Empirical: wider or more likely, an
# IPC fault is confused with a bias of its speed sensor, and a pair of faults with one fault.
OTHER_MAP_SHARE, OTHER_MAP_FACTOR_SCALE = 0.1, 2.0
# The σ of each shaft speed's response in that share, as a fraction of the fitted response. It is
# inversely proportional to a compressor's d ln flow / d ln speed, which is about 4 with variable
# stators and 1.6 without, and the gas path's response hardly depends on that slope.
OTHER_MAP_SPEED_ERROR = 1.0
# Prior probability that a change undoes the confirmed faults with no event, and the σ of the
# fraction that it undoes, whose mean is 1. Assumed.
REVERSAL_PROBABILITY, REVERSAL_STD = 5e-3, 0.3
# Fraction of a fault that must remain after a reversal for it to stay a fault whatever its size. A
# design choice: nearer to all than to nothing, with a margin.
MIN_REMAINING_FRACTION = 0.6

# --- The network's prior after maintenance. All are assumed. ---

# Per cent: the mean size of a washed compressor's recovery, the σ that the compressors share, and
# the σ of each of their health values. A larger recovery is the network's cause of that name.
WASH_MEAN, WASH_COMMON_STD, WASH_STD = 0.5, 0.3, 0.15
# Per cent: the σ of the change in each health value of a repaired part.
REPAIR_STD = 3.0
# Noise σ: the σ of a new instrument's offset. Air data and the fuel flow's display belong to the
# aircraft, and the gas path's probes stay with the engine.
INPUT_OFFSET_STD, OUTPUT_OFFSET_STD = 3.0, 0.3
# Factors on the prior: of a larger offset in a replaced sensor, and in any sensor after an install;
# of offsets in many sensors; and of a reversal after a wash or a shop visit.
NEW_SENSOR_ODDS, REINSTALLED_SENSOR_ODDS = 300.0, 10.0
MANY_OFFSETS_ODDS, MAINTAINED_REVERSAL_ODDS = 2000.0, 100.0
# Probability of a part's fault from which a new instrument's offset is listed as its alternative.
AMBIGUOUS_OFFSET_PROBABILITY = 0.25

# --- Queries of the network ---

# Readings. A step is evaluated most often up to this age. Empirical, as are the next four.
RECENT_STEP_AGE = 12
# Probabilities. From half that age, a step ends if the probability that it changes a fault is below
# the first; past that age, the second.
RECENT_STEP_MIN_RELEVANCE, OLD_STEP_MIN_RELEVANCE = 0.005, 0.1
# Probability from which a step counts as decided, and is evaluated less often.
DECIDED_PROBABILITY = 0.995
# Readings between evaluations: of a recent decided step, and of an old one.
RECENT_DECIDED_INTERVAL, OLD_STEP_INTERVAL = 3, 4
# Readings after which a step ends. The level's process noise then leaves little more to learn.
MATURE_STEP_AGE = 32
# Probability below which a fault is clear. A design choice: hysteresis below the alert's limit.
CLEAR_PROBABILITY = 0.3
# Probabilities. A step that reaches the first is confirmed, so that its end closes no alert. Causes
# below the second are then dropped. Design choices.
MIN_CONFIRMED_RELEVANCE, MIN_CONFIRMED_PROBABILITY = CLEAR_PROBABILITY, 0.05
# Fraction of a confirmed fault's probability. Below it, the gradual posterior shows that the fault
# has slowly recovered. A design choice.
RECOVERED_FRACTION = 0.02
# Probability from which gradual wear is established, and alerts. Empirical: the same shift is
# tested at every refresh.
GRADUAL_PROBABILITY = 0.9
# Factor on the prior of an established gradual fault. It does not recover by itself, so the growing
# allowance for normal wear must not explain it away. A design choice: prior odds of about 100 to 1.
ESTABLISHED_FAULT_ODDS = 5e4
# Factor on its prior for a step. Wear that accelerates outruns the filter's trend, and must not be
# taken for a new fault of a similar component. Assumed: as likely as all other causes together.
ESTABLISHED_STEP_ODDS = 20.0
# A posterior is reused for this many readings, unless the shift's length changes by 1σ plus this
# fraction. Design choices that trade the delay of a gradual alert for speed.
MAX_POSTERIOR_AGE, REFRESH_LENGTH_FRACTION = 32, 0.15
# Readings. A level that is the mean of fewer is evaluated again as soon as their count doubles.
MIN_STABLE_LEVEL_READINGS = 3
# Thousands of cycles. The variance of normal wear grows with the square of the age up to this, and
# then with the age, because maintenance limits wear. Empirical.
QUADRATIC_WEAR_KILOCYCLES = 3.0
# Readings. A shorter baseline has seen few flight conditions, so its model error is inflated.
# Empirical.
SHORT_BASELINE_READINGS = 25
# A sensor's variance beyond the shared scale, by more than this fraction, is its own. That part is
# multiplied by the factor, because it is itself an estimate. Empirical.
EXCESS_VARIANCE_THRESHOLD, EXCESS_VARIANCE_FACTOR = 0.5, 2.5
# Variance that removes a missing sensor from a query: 1,000σ.
MISSING_SENSOR_VARIANCE = 1e6
# Fraction of an input's range: its σ while it is imputed. It decays by the factor for each reading
# that has the input, and is ignored below the minimum weight. Empirical.
IMPUTED_INPUT_ERROR, IMPUTATION_DECAY, MIN_IMPUTATION_WEIGHT = 0.1, 0.97, 0.01
# Variances. An unexplained shift is noise scaled by one of these, each equally likely. A design
# choice: a roughly log-uniform prior from 2.5 to 300σ.
UNEXPLAINED_VARIANCE_SCALES = (6.0, 30.0, 150.0, 1e3, 1e4, 1e5)
# Probability below which a joint state is assigned to no class. The error from a few hundred such
# states stays below the last published digit.
NEGLIGIBLE_PROBABILITY = 5e-6
# Probability from which a cause is reported as a fault: more likely than not.
FAULT_PROBABILITY = 0.5
# Probability from which a cause is listed. A design choice that keeps messages short.
LISTED_PROBABILITY = 0.01

# --- Health and EGT ---

# Probability from which a sensor is excluded from health and life: the default alert limit.
BIASED_PROBABILITY = 0.7
# Factor on the σ of a biased input. A design choice: large enough to leave the input free.
BIASED_INPUT_STD_FACTOR = 30.0
# Readings. Model error keeps health from being more precise than a mean of this many. Empirical.
MAX_AVERAGED_READINGS = 25
# χ² with one degree of freedom (3.5σ). Below it, an EGT innovation on top of a step is noise.
EGT_NOISE_CHI_SQUARED = 12
# Noise σ of an input's error when the EGT is corrected for it. Empirical: it allows for outliers.
EGT_INPUT_ERROR_STD = 3.0
# σ. An EGT innovation is shrunk by this times the excess of the engine's noise σ over the stated
# one, so that a noisy engine's rise alerts no more often. Empirical.
EGT_NOISE_SHRINKAGE = 2.5
# σ of the shared error. Where the other outputs cannot give that error, the EGT rise is reduced by
# this much. Empirical: a fault that raises the EGT by 14 K then seldom passes for one of 22 K.
SHARED_ERROR_SIGMAS = 1.25
# σ of the shared error. A leak behind the HPC moves the other outputs almost as a negative error
# does, which would double its rise. An error below this must therefore fit them closely. Empirical.
LEAK_LIKE_ERROR_SIGMAS = 1.5
# Kelvin. One reading cannot raise the EGT rise above this if its shared errors are unknown, or if
# it follows a step. A design choice: between the default limits for a first and a second reading.
MAX_UNCORROBORATED_RISE_KELVIN = 12.0
# Variance by which two bundles may differ at other conditions than the last reading's. A design
# choice: one reading's noise.
BUNDLE_CHANGE_VARIANCE = 1.0
