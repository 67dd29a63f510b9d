"""Files that earlier releases wrote. A failure here is mended in the code, never in the files."""

import hashlib
import json

import numpy as np
import pytest
from storage.specimens import HERE, RELEASED_FORMATS, outputs
from storage.tampering import opened

from nearkin.storage import load_with_extras
from nearkin.storage.archive import FORMAT
from nearkin.table.estimator import SAVED_TYPES

FILES = sorted(HERE.glob("format-*/*.kin"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_gives_the_outputs_of_its_day(path):
    estimator, extras = load_with_extras(path)
    assert extras == {"specimen": path.stem}
    found = outputs(estimator)
    for name, expected in json.loads((path.parent / "outputs.json").read_text())[path.stem].items():
        if found[name].dtype.kind == "f":  # exp, log and fused products vary with the processor
            np.testing.assert_allclose(found[name], expected, rtol=1e-8, atol=1e-9, err_msg=name)
        else:
            assert found[name].tolist() == expected


@pytest.mark.parametrize("number", RELEASED_FORMATS)
def test_released_files_are_unchanged(number):
    digest = hashlib.sha256()
    for path in sorted(HERE.glob(f"*format-{number}/*")):
        digest.update(path.read_bytes())
    assert digest.hexdigest()[:16] == RELEASED_FORMATS[number]


def test_every_format_and_type_is_kept():
    assert {path.parent.name for path in FILES} == {f"format-{n + 1}" for n in range(FORMAT)}
    newest = (path for path in FILES if path.parent.name == f"format-{FORMAT}")
    assert {opened(path)["model"]["type"] for path in newest} == set(SAVED_TYPES)
