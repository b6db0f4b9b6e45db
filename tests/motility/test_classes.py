import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.cluster import hierarchy

import jaxtrack as jt
from jaxtrack.motility import compare_subsets, dendrogram

RATIOS = ["confinement", "asphericity", "outreach", "displacement"]
TRUTH = np.repeat([1, 2, 3], [100, 300, 100])


def test_the_papers_population(walks, measures):
    table_1 = [[0.86, 0.86, 0.86, 0.99, 0.81], [0.39, 0.50, 0.44, 0.83, 0.41], [0.13, 0.34, 0.18, 0.71, 0.28]]
    np.testing.assert_allclose(measures[[*RATIOS, "prolateness"]].groupby(TRUTH).mean(), table_1, atol=0.02)
    np.testing.assert_allclose(measures["turning_angle"].groupby(TRUTH).mean(), [11, 49, 135], atol=1)
    classes = jt.classify(measures)
    assert classes.clusters == 3 and (classes.labels == TRUTH).mean() >= 0.97
    np.testing.assert_allclose(classes.linkage, hierarchy.linkage(measures[RATIOS], "centroid"), atol=1e-9)
    assert (classes.label(walks)["cluster"] == np.repeat(classes.labels, 100)).all()
    assert "500 tracks in 3 clusters" in classes._repr_html_() and "µm/min" in repr(classes)


@pytest.mark.parametrize("kinds", [[1], [2], [3], [1, 2], [2, 3], [1, 3]])
def test_the_number_of_classes_is_found(measures, kinds):
    assert jt.classify(measures[np.isin(TRUTH, kinds)]).clusters == len(kinds)


def test_the_order_of_rows_does_not_matter(measures):
    shuffled = jt.classify(measures.sample(frac=1, random_state=0), 5).table
    assert (shuffled.sort_index()["cluster"] == jt.classify(measures, 5).labels).all()
    assert shuffled.groupby("cluster")["confinement"].mean().is_monotonic_decreasing


@pytest.mark.parametrize("clusters", [None, 3])
def test_outliers_get_no_cluster_of_their_own(measures, clusters):
    odd = measures.iloc[:3].assign(confinement=[0, 0, 1], asphericity=[1, 1, 0], displacement=0)
    labels = jt.classify(pd.concat([measures, odd]), clusters).labels
    assert (labels[:500] == TRUTH).mean() >= 0.97 and set(labels) == {1, 2, 3}


def test_many_tracks_are_linked_by_a_sample(measures, monkeypatch):
    monkeypatch.setattr(dendrogram, "MAX_LEAVES", 200)
    classes = jt.classify(measures, 3)
    assert len(classes.leaves) == len(classes.linkage) + 1 == 200
    assert (classes.labels == TRUTH).mean() >= 0.97


def test_few_or_equal_tracks(measures):
    assert list(jt.classify(measures.iloc[[450, 0, 200]], 3).labels) == [3, 1, 2]
    assert jt.classify(measures.iloc[[0] * 20]).clusters == 1
    assert list(jt.classify(measures.iloc[[0] * 19 + [450]], 2).labels) == [1] * 19 + [2]
    with pytest.raises(jt.InputError, match="too few tracks differ"):
        jt.classify(measures.iloc[[0] * 20], 2)
    none = jt.classify(measures.assign(status="still"))
    assert none.clusters == 0 and "500 still" in repr(none) and none.tests.empty


def test_a_columns_unit_does_not_decide_its_weight(measures):
    small, large = (measures.assign(net_distance=measures["net_distance"] * unit) for unit in (1, 1000))
    using = ["confinement", "net_distance"]
    assert (jt.classify(small, 3, using=using).labels == jt.classify(large, 3, using=using).labels).all()


def test_welch_for_normal_values_and_wilcoxon_otherwise():
    bell = stats.norm.ppf(np.linspace(0.01, 0.99, 40)) * 0.01
    values = [0.9 + bell, 0.5 + 2 * bell, 0.1 + 100 * bell**2]
    tests = jt.classify(pd.DataFrame({"confinement": np.concatenate(values)}), 3, using="C").tests
    assert list(tests["test"]) == ["Welch", "Wilcoxon", "Wilcoxon"]
    assert tests["p"][0] == pytest.approx(stats.ttest_ind(*values[:2], equal_var=False).pvalue, abs=0)
    assert tests["statistic"][1] == 40 * 40


def test_all_eleven_subsets(measures):
    subsets = compare_subsets(measures)
    assert len(subsets.summary) == 11 and subsets.summary.loc["CAOD", "switched"] == 0
    differ = jt.classify(measures, 3, using=["asphericity", "displacement"]).labels != subsets["CAOD"].labels
    assert differ.any() and list(subsets.switched("DA")["track"]) == list(measures["track"][differ])
    assert subsets.labels.shape == (500, 12)


def test_bad_requests_name_the_cause(walks, measures):
    with pytest.raises(jt.InputError, match="did you mean 'outreach'"):
        jt.classify(measures, using=["outreech"])
    with pytest.raises(jt.InputError, match="too few tracks for 3"):
        jt.classify(measures.iloc[:2], 3)
    with pytest.raises(jt.InputError, match="table of points"):
        jt.classify(walks)
