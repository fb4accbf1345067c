"""The conditional inference tree."""

import numpy as np
import pytest

import jaxchoice as jc

pytest.importorskip("sklearn")


def test_tree_matches_partykit(wide):
    """From ctree in R's partykit 1.2.16."""

    def compute_loglik(tree, features):
        classes = np.searchsorted(tree.classes_, wide["mode"])
        return np.log(tree.predict_proba(features)[np.arange(210), classes]).sum()

    features = wide.drop(columns="mode")
    tree = jc.ConditionalTree().fit(features, wide["mode"])
    splits = tree.table.dropna()
    assert splits["feature"].tolist() == [
        *("ttme_air", "ttme_air", "ttme_bus", "hinc", "ttme_train", "band")
    ]
    assert splits["left"].tolist()[:5] == [60, 69, 30, 18, 30]
    expected = [6.0416142e-14, 1.3816351e-23, 2.8446564e-12, 3.2819283e-06, 4.3235789e-08]
    np.testing.assert_allclose(splits["p_value"], [*expected, 2.6028453e-03], rtol=1e-7)
    assert compute_loglik(tree, features) == pytest.approx(-59.2361110189)
    features = wide[["hinc", "band", "psize"]]
    assert compute_loglik(
        jc.ConditionalTree(0.5).fit(features, wide["mode"]), features
    ) == pytest.approx(-232.06006373)


def test_tree_works_as_rival_and_counts_weights_as_cases(wide, travel):
    study = jc.holdout(jc.Rival(jc.ConditionalTree(), ["ttme", "hinc"]), travel, replications=3)
    assert study.means["test_accuracy"].item() > 0.75
    features = wide.drop(columns="mode")
    y = wide["mode"]
    counts = np.arange(210) % 3
    rows = np.repeat(np.arange(210), counts)
    weighted = jc.ConditionalTree().fit(features, y, sample_weight=counts)
    repeated = jc.ConditionalTree().fit(features.iloc[rows], y[rows])
    np.testing.assert_allclose(weighted.predict_proba(features), repeated.predict_proba(features))
