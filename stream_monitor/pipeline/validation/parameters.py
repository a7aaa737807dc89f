"""The tuned constants of validation. Each comment gives the unit, the meaning and the origin.

"Empirical" marks a value that was set by trial on our simulated fleets. The false-alert and
detection rates of `stream-monitor-train evaluate` are its only evidence.
"""

# Fleet σ (`Correction.fleet_std`, at least 1% of the value). One sensor further than this from a
# nominal engine is implausible. Empirical: beyond the largest fault that training simulates.
MAX_SENSOR_DEVIATION = 5.0
# Fleet σ. A root mean square over all sensors beyond this suggests another engine type. Empirical.
MAX_RMS_DEVIATION = 3.0
# Factor on both limits once a sensor, or the engine, has been accepted, so that a severe fault on a
# known engine is diagnosed and not excluded. Empirical.
ACCEPTED_LIMIT_FACTOR = 2.5
# Fraction of a new engine's sensors. With more implausible, it is of another type. Empirical.
MAX_IMPLAUSIBLE_FRACTION = 0.25
# Sensors. One output cannot distinguish a sensor's error from an engine's change.
MIN_USABLE_OUTPUTS = 2
# Fraction of the implausible values that a unit must explain. A design choice: a few values fit
# some unit by coincidence.
MIN_UNIT_MATCH_FRACTION = 0.75

# Readings with an equal value while most other sensors changed. A design choice: even a sensor
# that repeats half of the time gives this run once in 1,000 readings.
FROZEN_REPEAT_COUNT = 10
# σ of an input's regression on the other sensors, beyond which they contradict its repeated value.
# A design choice: above the errors of that linear regression across the envelope.
FROZEN_INPUT_SIGMAS = 5.0
# Readings in which no output changed. A design choice: longer than `FROZEN_REPEAT_COUNT`, because
# a coarsely rounded source can repeat in every sensor.
STALE_REPEAT_COUNT = 60

# Noise σ of one sensor from its mean given the others. Empirical: far beyond Gaussian noise.
SENSOR_JUMP_SIGMAS = 8.0
# Noise σ, as a Mahalanobis distance of all sensors beyond its expected value. Empirical.
JOINT_JUMP_SIGMAS = 11.0
# Fraction of an engine's residual that a change of flight condition can add or remove. Empirical.
CONDITION_ERROR_FRACTION = 0.5
# Noise σ by which a sensor may deviate from the model, per unit change of power. Empirical.
POWER_ERROR_SIGMAS = 12.0
# Cosine between two successive jumps from which the second confirms the first. Empirical.
MIN_CONFIRMATION_COSINE = 0.6
# Per reading: the gain of the moving average that jumps are measured from. A design choice: it
# adds a seventh to the variance of one reading, and follows a shift within a few.
RESIDUAL_EWMA_GAIN = 0.25

# Factor on the regression's σ for an imputed input. Empirical: the regression is linear, and
# ignores the engine's health.
IMPUTATION_STD_FACTOR = 3.0
