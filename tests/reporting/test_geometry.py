"""The axes of the page's charts."""

import pytest

from rlvr.reporting.page.charts import round_axis


@pytest.mark.parametrize("values", [[], [0], [0.3], [1.0], [-0.07, 0.002], [-3, -1], [0.1 + 0.2, 1024]])
def test_an_axis_holds_zero_and_every_value(values):
    axis = round_axis(values, str)
    assert [value for value in [0, *values] if not 0 <= axis.at(value) <= 100] == []
    assert 2 <= len(axis.ticks) <= 8
