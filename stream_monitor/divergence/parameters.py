"""The tuned constants of divergence. Each comment gives the unit, the meaning and the origin.

"Empirical" marks a value that was set on one twin-engine airliner's take-off reports, with planted
changes, and checked for false alerts on Gaussian noise.
"""

MAX_AIRCRAFT_ENGINES = 4
# Seconds after a flight's first reading in which its other engines report. A design choice: a
# recorder's snapshots of two engines differ by about a minute, and flight phases by more.
PAIRING_SECONDS = 120.0
# An engine's own cycles without a partner, after which its level is learnt again. A design choice:
# wear moves the engines apart meanwhile.
MAX_UNPAIRED_CYCLES = 50
# Paired flights without an engine, after which it has left the aircraft. A design choice.
MAX_ABSENT_FLIGHTS = 50

# Flights that the step test examines. They update the filter only afterwards. Empirical.
WINDOW_FLIGHTS = 3
# Flights that establish an engine's level, and then the covariances. Design choices.
SETTLING_FLIGHTS, MIN_COVARIANCE_FLIGHTS = 8, 15
# Per flight: the gains of the levels and of the covariances. Empirical.
LEVEL_GAIN, COVARIANCE_GAIN = 0.07, 0.02
# Flights for each sensor: the weight of a diagonal covariance against the estimate. Empirical.
SHRINKAGE_FLIGHTS = 0.6
# Noise σ of one engine: the smallest σ of a difference. Real core speeds agree to 0.08 of it.
MIN_STD = 0.03
# Squared distance, as an offset and a term for each sensor, to which a flight is clipped before it
# updates the filter. It is near the 98% quantile of χ².
CLIP_OFFSET, CLIP_PER_SENSOR = 5.5, 1.5
# Of the Student t distribution of one flight. Empirical: the excess kurtosis is 1 to 3.
DEGREES_OF_FREEDOM = 6.0
# Log likelihood ratio from which the window is a step, as an offset and a term for each sensor.
# Empirical. The second term follows the 99.99% quantile of the ratio under Gaussian noise.
STEP_OFFSET, STEP_PER_SENSOR = 5.6, 1.2
# Factor on that threshold for a step of all engines together. Empirical: weather is correlated.
COMMON_STEP_FACTOR = 1.5
# The same threshold for one engine's EGT alone. Empirical: healthy flights reached 7.
EGT_STEP_THRESHOLD = 7.5

# Flights after a step's onset during which its cause is revised. A design choice.
ISOLATION_FLIGHTS = 12
# Probability of a finding from which it is revised only once more, at the last of those flights. A
# design choice: a revision costs as much as twenty flights without one.
CONCLUSIVE_PROBABILITY = 0.999
# Probability of any step below which the filter resumes with its levels. A design choice.
REFUTED_PROBABILITY = 0.05
# Fractions of one flight's variance that averaging does not remove, in the engines' difference and
# in their mean. Empirical: the level's error, and weather that lasts for several flights.
DIFFERENCE_ERROR_FRACTION, COMMON_ERROR_FRACTION = 0.08, 0.12
# Noise σ of one engine: the equally likely sizes of a step. A design choice: from the smallest that
# a difference can show to the largest fault.
STEP_SIZES = tuple(0.25 * 2 ** (k / 2) for k in range(17))
# Fractions of a step: the error of each sensor's part in the signature of an engine's change, and
# in that of a sensor's bias, which the correction spreads a little. Empirical.
SIGNATURE_ERROR, BIAS_ERROR = 0.15, 0.01
# Prior odds of each class of step in one engine, against none, once the test has fired. Empirical.
COMPONENT_PRIOR, UNEXPLAINED_PRIOR, SENSOR_PRIOR, WASH_PRIOR = 0.03, 0.03, 0.03, 0.002
# Factor on the prior of an unexplained step that lowers the EGT, which counts as an unreported
# wash. A design choice: washes are mostly reported, and mostly of all engines.
COOLING_PRIOR_FACTOR = 0.05
# Probabilities: from which an alert names a sensor, below which it is replaced, and from which a
# cause is listed. Design choices.
SENSOR_PROBABILITY, CLEAR_PROBABILITY, LISTED_PROBABILITY = 0.9, 0.3, 0.01
# Probability from which a summary names a cause beside the likeliest one. A design choice.
ALTERNATIVE_PROBABILITY = 0.1
# Fraction of a step below which a flight is clear, and the clear flights in a row that close its
# alert. Design choices, as for the other alerts.
CLEAR_FRACTION, CLOSE_FLIGHTS = 0.4, 5
