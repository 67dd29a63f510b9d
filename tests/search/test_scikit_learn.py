"""scikit-learn's checks, for the index and both of its metrics."""

import pytest
from sklearn.utils import estimator_checks

from nearkin import CosineJaccard, Gower, NearestNeighbors

ESTIMATORS = [Gower(), CosineJaccard(), NearestNeighbors()]


@estimator_checks.parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_feature_names_are_recorded(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
