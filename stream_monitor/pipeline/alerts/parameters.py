"""The tuned constants of the alerts. Each comment gives the unit, the meaning and the origin.

"Empirical" marks a value that was set by trial on our simulated fleets. The false-alert and
detection rates of `stream-monitor-train evaluate` are its only evidence. The limits that users set
are in `pipeline/limits.py`.
"""

# Counts. An alert opens when the increments of successive readings reach this. The increments are
# this count divided by the readings that a rule needs, rounded up.
OPEN_COUNT = 20
DEBOUNCE_1_READING, DEBOUNCE_2_READINGS, DEBOUNCE_3_READINGS = 20, 10, 7
DEBOUNCE_5_READINGS, DEBOUNCE_10_READINGS, DEBOUNCE_20_READINGS = 4, 2, 1
# Counts. An alert closes after five clear readings of the phase that raised it. A clear reading of
# another phase adds 1, so the alert still closes if that phase ends. A design choice.
CLOSE_COUNT, SAME_PHASE_CLEAR_INCREMENT = 40, 8

# Multiple of the life limit above which that alert is clear. A design choice, for hysteresis.
LIFE_CLEAR_FACTOR = 2.0
# Fractions of the life limit at which that alert is a warning, and urgent. A design choice.
LIFE_WARNING_FRACTION, LIFE_URGENT_FRACTION = 0.5, 0.25
# Kelvin above the margin limit at which that alert is clear. A design choice, for hysteresis.
MARGIN_HYSTERESIS_KELVIN = 5.0
# Fractions of the EGT rise limit: what the previous reading must have reached, so that one outlier
# does not alert, and below what the alert is clear. Design choices.
PREVIOUS_RISE_FRACTION, CLEAR_RISE_FRACTION = 0.25, 0.5

# Noise σ of a sensor's bias from which the others disagree with its value. A design choice: real
# noise has heavy tails. The test needs this many other outputs.
DISAGREEMENT_SIGMAS, MIN_AGREEING_SENSORS = 4.0, 2
# Noise σ of a channel's change from which a drift alerts, from which a confirmed shift does, and
# below which either is clear. Set on one airliner's engines, whose healthy vibration varies by 5σ.
CHANNEL_DRIFT_SIGMAS, CHANNEL_SHIFT_SIGMAS, CHANNEL_CLEAR_SIGMAS = 8.0, 5.0, 3.0
# Readings of a phase: the window (at most 62), the unjudged ones in it that alert, and the count
# at which that is clear. A design choice: a quarter of two weeks' flights.
UNJUDGED_WINDOW_READINGS, UNJUDGED_OPEN_READINGS, UNJUDGED_CLEAR_READINGS = 60, 15, 6
