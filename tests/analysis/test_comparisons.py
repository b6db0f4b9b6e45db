import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxtrack as jt
from jaxtrack.analysis import compare_conditions


def make_summary(**conditions):
    rows = [
        (name, day, "speed", value) for name, values in conditions.items() for day, value in values.items()
    ]
    return pd.DataFrame(rows, columns=["condition", "replicate", "quantity", "value"])


def test_shared_replicates_are_paired_by_name():
    summary = make_summary(
        drug={"c": 9.5, "a": 2, "b": 6.2}, other={"d": 1, "e": 3}, ctrl={"a": 1, "b": 5, "c": 8}
    )
    found = compare_conditions(summary)
    assert list(found["reference"]) == ["ctrl"] * 2 and list(found["test"]) == [
        "paired t-test",
        "Welch's t-test",
    ]
    tests = stats.ttest_1samp([1, 1.2, 1.5], 0), stats.ttest_ind([1, 3], [1, 5, 8], equal_var=False)
    expected = [(test.pvalue, *test.confidence_interval()) for test in tests]
    np.testing.assert_allclose(found[["p_value", "ci_low", "ci_high"]], expected)
    np.testing.assert_allclose(found["p_adjusted"], found["p_value"] * [2, 1])


@pytest.mark.parametrize(
    ("drug", "difference", "note"),
    [
        ({"a": 4}, 2, "one replicate"),
        ({"a": 2, "b": 4}, 1, "do not vary"),
        ({"a": np.nan}, np.nan, "no estimate"),
    ],
)
def test_untestable_differences_have_a_reason(drug, difference, note):
    found = compare_conditions(make_summary(control={"a": 1, "b": 3}, drug=drug)).iloc[0]
    np.testing.assert_array_equal(
        list(found[["difference", "p_value", "ci_low"]]), [difference, np.nan, np.nan]
    )
    assert note in found["note"]


@pytest.mark.parametrize("is_paired", [True, False])
def test_intervals_cover_a_planted_effect(is_paired):
    rng = np.random.default_rng(0)
    trial, treated, day = np.indices((300, 2, 4)).reshape(3, -1)
    day = day if is_paired else day + 4 * treated
    value = 0.7 * treated + rng.normal(size=(300, 8))[trial, day] + rng.normal(0, 0.3, len(day))
    found = compare_conditions(
        pd.DataFrame({"condition": treated, "replicate": day, "quantity": trial, "value": value})
    )
    assert 0.92 <= ((found["ci_low"] < 0.7) & (found["ci_high"] > 0.7)).mean() <= 0.98


def test_planted_effects_are_found(experiment):
    found = experiment.comparisons.set_index("quantity")
    assert experiment.conditions == ["control", "0.5uM"]
    assert found.loc["cycle_time", "ci_low"] < 3 < found.loc["cycle_time", "ci_high"]
    assert found.loc["speed", "difference"] == pytest.approx(1.2 * np.sqrt(np.pi / 2), rel=0.1)
    assert (found.loc[["speed", "cycle_time"], "p_value"] < 0.05).all()
    assert set(found["replicates"]) == {3}


def test_bad_requests_name_the_cause():
    summary = make_summary(control={"a": 1}, drug={"a": 2})
    with pytest.raises(jt.InputError, match="did you mean 'drug'"):
        compare_conditions(summary, "drog")
    with pytest.raises(jt.InputError, match="several values for one replicate"):
        compare_conditions(pd.concat([summary, summary]))
