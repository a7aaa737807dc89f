"""The fixed-size summary of an engine's history."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_monitor.pipeline.admission.rows import RowKind, RowTable
from stream_monitor.pipeline.prognosis.life_summary import (
    BASELINE_WINDOW,
    EWMA_TIME_CONSTANTS,
    HealthEstimate,
    LifeFeature,
    create_life_summaries,
    update_life_summaries,
)

HEALTH_COUNT = 4
FIRST, SECOND = 0b01, 0b10  # components


def apply_steps(steps, states=None, renewed_components=SECOND, is_counted=False):
    """Each step is (kind, cycle, health or a visit's components)."""
    states = create_life_summaries(1, 2, HEALTH_COUNT) if states is None else states
    kind, cycle, value = (np.array([step[k] for step in steps], float) for k in range(3))
    engine, kind = np.zeros(len(steps), np.int64), kind.astype(np.uint8)
    cycle, subject = cycle.astype(np.int64), value.astype(np.int64)
    rows = RowTable(engine, engine, cycle, kind, subject, np.empty(0), np.empty(0, bool), cycle)
    health = np.repeat(value[:, None], HEALTH_COUNT, axis=1).astype(np.float32)
    estimate = HealthEstimate(health, np.ones(len(steps), np.float32), health[:, 0].copy())
    mask = np.isin(kind, (RowKind.UPDATE, RowKind.ASSESS_ONLY))
    projection = np.eye(HEALTH_COUNT, dtype=np.float32)
    is_counted = np.full(len(steps), is_counted)
    return update_life_summaries(
        states, rows, is_counted, estimate, projection, renewed_components, mask
    ), states


def create_readings(cycles, value):
    return [(RowKind.UPDATE, cycle, value) for cycle in cycles]


def get_means(features):
    return features[LifeFeature.MEANS :: HEALTH_COUNT]


def dump_bytes(states):
    return b"".join(field.tobytes() for field in states)


steps = st.lists(
    st.tuples(st.sampled_from(list(RowKind)), st.integers(0, 3000), st.integers(0, 3)), max_size=40
)


def test_windows_decay_by_cycles_and_not_by_readings():
    cycles, values = np.array([1, 2, 3, 40, 41, 90]), np.array([3, 1, 4, 1, 5, 9])
    features, _ = apply_steps(
        [(RowKind.UPDATE, *pair) for pair in zip(cycles, values, strict=True)]
    )
    weights = np.exp(-(90 - cycles) / EWMA_TIME_CONSTANTS[:, None])
    assert get_means(features[-1])[:-1] == pytest.approx(
        weights @ values / weights.sum(1), rel=1e-5
    )
    lags = features[-1, LifeFeature.LAGS : LifeFeature.MEANS - 1]
    assert lags == pytest.approx(weights @ (90 - cycles) / weights.sum(1), abs=1e-3)


def test_the_first_baseline_persists_across_wear_and_shop_visits():
    history = create_readings(range(1, 101), 1) + create_readings(range(101, 2000), -5)
    features, _ = apply_steps(
        [*history, (RowKind.SHOP_VISIT, 2000, FIRST), (RowKind.UPDATE, 2001, 0)]
    )
    assert get_means(features[-1])[BASELINE_WINDOW] == pytest.approx(1, abs=0.05)
    assert not get_means(features[-1])[:BASELINE_WINDOW].any()


def test_only_a_visit_of_the_lifes_own_component_starts_a_run():
    visits = [(1000, SECOND), (1800, FIRST | SECOND), (1800, SECOND), (2000, FIRST)]
    features, _ = apply_steps(
        [*((RowKind.SHOP_VISIT, *visit) for visit in visits), (RowKind.UPDATE, 2100, 0)]
    )
    run = features[
        0, [LifeFeature.RUN_LENGTH, LifeFeature.VISIT_COUNT, LifeFeature.PREVIOUS_RUN_LENGTH]
    ]
    assert run.tolist() == [300, 2, 800]


def test_an_overhaul_gives_the_features_of_a_new_engine_if_the_life_is_to_failure():
    new, _ = apply_steps(create_readings(range(3, 60), 1), renewed_components=0)
    worn = [*create_readings(range(50, 900), -4), (RowKind.SHOP_VISIT, 900, FIRST | SECOND)]
    overhauled, _ = apply_steps(worn + create_readings(range(903, 960), 1), renewed_components=0)
    assert overhauled[-len(new) :] == pytest.approx(new, abs=1e-5)


def test_a_counted_age_is_unknown_until_a_cycle_or_an_overhaul_is_reported():
    def get_ages(steps, is_counted):
        features, _ = apply_steps(steps, renewed_components=0, is_counted=is_counted)
        return features[:, [LifeFeature.AGE_UNKNOWN, LifeFeature.AGE]].tolist()

    readings = create_readings([11, 12, 13], 0)
    assert get_ages(readings, True) == [[1, 1], [1, 2], [1, 3]]
    assert get_ages(readings, [True, False, True]) == [[1, 1], [0, 12], [0, 13]]
    for components, expected in ((FIRST, [1, 10]), (FIRST | SECOND, [0, 5])):
        steps = [*readings, (RowKind.SHOP_VISIT, 15, components), (RowKind.UPDATE, 20, 0)]
        assert get_ages(steps, True)[-1] == expected


def test_age_is_that_of_the_oldest_component():
    visits = [(RowKind.SHOP_VISIT, 300, FIRST), (RowKind.UPDATE, 400, 0)]
    visits += [(RowKind.SHOP_VISIT, 700, SECOND), (RowKind.UPDATE, 800, 0)]
    features, _ = apply_steps(visits, renewed_components=0)
    assert features[:, LifeFeature.AGE].tolist() == [400, 500]


def test_mean_power_is_that_of_the_readings_since_the_last_shop_visit():
    steps = [*create_readings(range(1, 9), 5), (RowKind.SHOP_VISIT, 9, FIRST)]
    features, _ = apply_steps(steps + create_readings([10, 11, 12], 1) + create_readings([500], 3))
    assert features[-1, LifeFeature.MEAN_POWER] == pytest.approx(1.5)


def test_a_backdated_visit_keeps_the_readings_since():
    history = create_readings(range(1, 50), 2)
    features, _ = apply_steps([*history, (RowKind.SHOP_VISIT, 10, SECOND), (RowKind.UPDATE, 50, 0)])
    assert get_means(features[-1])[0] > 1.5
    assert features[-1, LifeFeature.RUN_LENGTH] == 40


def test_a_late_reading_with_no_trend_is_summarized_from_its_own_health():
    features, states = apply_steps([(RowKind.ASSESS_ONLY, 7, 3)])
    assert (get_means(features[0]) == 3).all()
    assert not any(dump_bytes(states))


@given(steps, st.sampled_from([RowKind.ASSESS_ONLY, RowKind.UNUSABLE, RowKind.SKIP]))
def test_only_trend_readings_update_the_summary(history, kind):
    assert dump_bytes(apply_steps([*history, (kind, 5000, 3)])[1]) == dump_bytes(
        apply_steps(history)[1]
    )


@given(steps, st.integers(0, 40))
def test_features_are_finite_and_do_not_depend_on_batch_boundaries(history, cut):
    first, states = apply_steps(history[:cut])
    rest, _ = apply_steps(history[cut:], states)
    whole, _ = apply_steps(history)
    assert np.isfinite(whole).all()
    assert (whole[:, : LifeFeature.MEANS] >= 0).all()
    assert np.array_equal(np.vstack([first, rest]), whole)
