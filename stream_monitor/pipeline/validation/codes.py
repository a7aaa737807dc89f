"""The results of validation for one sensor and for one whole reading."""

from enum import IntEnum


class Exclusion(IntEnum):
    """Why a sensor is excluded. The names are published, in lower case."""

    NONE = 0
    MISSING = 1
    OUT_OF_BOUNDS = 2
    IMPLAUSIBLE = 3
    FROZEN = 4
    JUMP = 5
    BIASED = 6  # only in the output of the diagnosis


class ReadingQuality(IntEnum):
    """Why a whole reading updates no state."""

    GOOD = 0
    WITHHELD = 1  # several sensors jumped
    TOO_FEW_SENSORS = 2
    OUTSIDE_ENVELOPE = 3
    MODEL_MISMATCH = 4
    WRONG_UNIT = 5
    STALE = 6  # the source repeats one report


EXCLUSION_NAMES = [reason.name.lower() for reason in Exclusion]
QUALITY_NOTES = {
    ReadingQuality.WITHHELD: (
        "several sensors jumped: the reading is withheld until the next confirms it"
    ),
    ReadingQuality.TOO_FEW_SENSORS: "too few usable sensors to assess the engine",
    ReadingQuality.OUTSIDE_ENVELOPE: (
        "the flight condition or power is outside the model's envelope"
    ),
    ReadingQuality.MODEL_MISMATCH: (
        "the readings do not fit this engine type: check the type and the units"
    ),
    ReadingQuality.WRONG_UNIT: "several sensors seem to be in another unit",
    ReadingQuality.STALE: (
        "every sensor repeats its last value: the source is sending an old report"
    ),
}
