import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from stream_monitor.numerics.special import compute_chi_square_threshold, compute_normal_survival


@given(st.integers(1, 512), st.floats(1e-12, 0.9))
def test_the_chi_square_threshold_is_scipys(degrees_of_freedom, probability):
    expected = stats.chi2.isf(probability, degrees_of_freedom)
    assert compute_chi_square_threshold(degrees_of_freedom, probability) == pytest.approx(expected)


@given(st.floats(-10, 10))
def test_the_normal_survival_is_scipys(z_score):
    assert compute_normal_survival(z_score) == pytest.approx(stats.norm.sf(z_score), abs=1e-6)
