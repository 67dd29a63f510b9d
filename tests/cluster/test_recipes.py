"""The docs' recipes for other libraries' clustering find planted groups."""

import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import nearkin as nk

PAGE = Path(__file__).parents[2] / "docs" / "embeddings.md"


def test_each_recipe_finds_groups_that_lie_apart_and_hold_copies():
    pytest.importorskip("kmedoids")
    labels = np.arange(150) % 3
    train = np.round(10 * labels[:, None] + np.random.default_rng(0).normal(size=(150, 3)))
    train[:3, 0] = np.nan
    section = PAGE.read_text(encoding="utf-8").partition("## PAM")[2].partition("\n## ")[0]
    found = {"nk": nk, "train": train, "clusters": nk.EmbeddedKMeans(3).fit(train)}
    exec("".join(re.findall(r"```python\n(.*?)```", section, re.DOTALL)), found)
    for result in (found["pam"].labels, found["branches"], found["dense"], found["sparse"]):
        assert adjusted_rand_score(labels, result) > 0.9
