"""An interacting multiple model (IMM) filter of the EGT margin's level and slope.

Each mode is a local linear trend model. They differ in their process noise, so the mixture is a
straight line for an engine that wears steadily, and follows one whose margin wanders or shifts.
Values are in the EGT sensor's unit, and `kelvin` is the size of one kelvin in that unit.
"""

import math

import numpy as np

from stream_monitor.arrays import FloatArray
from stream_monitor.numerics.jit import jit_subroutine

# The state: the margin; its slope between washes, per 1,000 cycles; the latest wash's recovery;
# and the exponentially weighted sum of all recoveries.
LEVEL, SLOPE, RECOVERY, RECOVERY_SUM = range(4)
STATE_SIZE = 4
MODE_COUNT = 3  # steady, drifting and shifting

# K² per cycle, by mode. Design choices: 0.3 K in 1,000 cycles, and the variance that gives a
# reading with 3 K of noise a weight of 0.07, close to that of the usual moving averages.
LEVEL_NOISE = np.array([1e-4, 0.05, 0.05])
# (K per 1,000 cycles)² per cycle, by mode. Design choices: 1.7 and 5.5 in 1,000 cycles.
SLOPE_NOISE = np.array([0.003, 0.03, 0.03])
# Multiples of one reading's variance that the level gains with each reading, by mode. Empirical:
# a shift of 3σ is followed within about ten readings.
SHIFT_NOISE = np.array([0.0, 0.0, 0.1])
# Probability per reading, from the row's mode to the column's. A design choice: an engine keeps its
# mode for thousands of readings, and shifts once in 1,000.
TRANSITIONS = np.array([[0.9988, 0.0002, 0.001], [0.0002, 0.9988, 0.001], [0.1, 0.1, 0.8]])
# Of the Student's t distribution of one reading. Real reports have an excess kurtosis of 1 to 3.
DEGREES_OF_FREEDOM = 6.0


@jit_subroutine
def merge_modes(
    weights: FloatArray, means: FloatArray, covariances: FloatArray, merged: FloatArray
) -> None:
    """Match the mixture's moments. `merged` receives the covariance, then the mean as a row."""
    mean = merged[STATE_SIZE]
    for i in range(STATE_SIZE):
        total = 0.0
        for mode in range(MODE_COUNT):
            total += weights[mode] * means[mode, i]
        mean[i] = total
        for j in range(i + 1):
            total = 0.0
            for mode in range(MODE_COUNT):
                deviation_product = (means[mode, i] - mean[i]) * (means[mode, j] - mean[j])
                total += weights[mode] * (covariances[mode, i, j] + deviation_product)
            merged[i, j] = merged[j, i] = total


@jit_subroutine
def update_modes(
    probabilities: FloatArray,
    means: FloatArray,
    covariances: FloatArray,
    margin: float,
    noise_variance: float,
    elapsed_cycles: float,
    recovery_decay: float,
    kelvin: float,
    workspace: FloatArray,
) -> None:
    """Mix the modes, predict each over `elapsed_cycles`, and update it with `margin`.

    `workspace` is (MODE_COUNT + 1, STATE_SIZE + 1, STATE_SIZE).
    """
    weights, priors = workspace[MODE_COUNT, 0], workspace[MODE_COUNT, 1]
    for mode in range(MODE_COUNT):
        priors[mode] = 0.0
        for source in range(MODE_COUNT):
            weights[source] = probabilities[source] * TRANSITIONS[source, mode]
            priors[mode] += weights[source]
        for source in range(MODE_COUNT):
            weights[source] /= priors[mode]
        merge_modes(weights, means, covariances, workspace[mode])
    total = 0.0
    for mode in range(MODE_COUNT):
        mixed = workspace[mode]
        _predict_mode(mixed, mode, elapsed_cycles, recovery_decay, kelvin)
        mixed[LEVEL, LEVEL] += SHIFT_NOISE[mode] * noise_variance
        innovation = margin - mixed[STATE_SIZE, LEVEL]
        variance = mixed[LEVEL, LEVEL] + noise_variance
        tail = 1 + innovation * innovation / (variance * DEGREES_OF_FREEDOM)
        priors[mode] *= math.exp(-(DEGREES_OF_FREEDOM + 1) / 2 * math.log(tail)) / math.sqrt(
            variance
        )
        total += priors[mode]
        # The t distribution's weight: a reading far from the level counts as a noisier one.
        variance = mixed[LEVEL, LEVEL] + noise_variance * tail
        for i in range(STATE_SIZE):
            gain = mixed[i, LEVEL] / variance
            means[mode, i] = mixed[STATE_SIZE, i] + gain * innovation
            for j in range(STATE_SIZE):
                covariances[mode, i, j] = mixed[i, j] - gain * mixed[j, LEVEL]
    for mode in range(MODE_COUNT):
        probabilities[mode] = priors[mode] / total


@jit_subroutine
def _predict_mode(
    moments: FloatArray, mode: int, elapsed_cycles: float, recovery_decay: float, kelvin: float
) -> None:
    """`moments` has the layout of `merge_modes`."""
    interval = elapsed_cycles / 1000
    for i in range(STATE_SIZE + 1):
        moments[i, LEVEL] += interval * moments[i, SLOPE]
        moments[i, RECOVERY_SUM] *= recovery_decay
    for j in range(STATE_SIZE):
        moments[LEVEL, j] += interval * moments[SLOPE, j]
        moments[RECOVERY_SUM, j] *= recovery_decay
    moments[LEVEL, LEVEL] += LEVEL_NOISE[mode] * kelvin * kelvin * elapsed_cycles
    moments[SLOPE, SLOPE] += SLOPE_NOISE[mode] * kelvin * kelvin * elapsed_cycles


@jit_subroutine
def add_jump(
    means: FloatArray, covariances: FloatArray, variance: float, is_wash: bool, is_summed: bool
) -> None:
    """Let the level move by an unknown amount, which for a wash becomes the RECOVERY state."""
    moved_count = 1 + (RECOVERY_SUM if is_summed else RECOVERY if is_wash else LEVEL)
    for mode in range(MODE_COUNT):
        covariance = covariances[mode]
        if is_wash:
            means[mode, RECOVERY] = 0
            for i in range(STATE_SIZE):
                covariance[i, RECOVERY] = covariance[RECOVERY, i] = 0
        for i in range(moved_count):
            for j in range(moved_count):
                if i != SLOPE and j != SLOPE:
                    covariance[i, j] += variance


@jit_subroutine
def discard_recovery(means: FloatArray, covariances: FloatArray) -> None:
    """Subtract RECOVERY from RECOVERY_SUM, unless it is the first wash's, which is not summed."""
    for mode in range(MODE_COUNT):
        covariance = covariances[mode]
        if covariance[RECOVERY_SUM, RECOVERY_SUM] > 0:
            means[mode, RECOVERY_SUM] -= means[mode, RECOVERY]
            for i in range(STATE_SIZE):
                covariance[i, RECOVERY_SUM] -= covariance[i, RECOVERY]
            for j in range(STATE_SIZE):
                covariance[RECOVERY_SUM, j] -= covariance[RECOVERY, j]
