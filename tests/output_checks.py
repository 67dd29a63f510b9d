"""scikit-learn's checks of `set_output` and names, which `parametrize_with_checks` omits."""

import pytest

OUTPUT_CHECKS = [
    "check_get_feature_names_out_error",
    "check_transformer_get_feature_names_out",
    "check_transformer_get_feature_names_out_pandas",
    "check_set_output_transform",
    "check_set_output_transform_pandas",
    "check_set_output_transform_polars",
    "check_global_output_transform_pandas",
    "check_global_set_output_transform_polars",
    pytest.param(
        "check_dataframe_column_names_consistency",
        marks=pytest.mark.xfail(reason="columns match by name, in any order"),
    ),
]
