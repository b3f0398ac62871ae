"""Labels: which spellings are one class."""

import warnings

import numpy as np
import pandas as pd
import pytest

from csvae_core.errors import DataWarning, InputError
from csvae_core.tables.labels import class_indices, find_classes, typed_labels


@pytest.mark.filterwarnings("ignore::csvae_core.errors.DataWarning")
@pytest.mark.parametrize(
    ("rows", "classes"),
    [
        ({"ok": 90, "fraud": 20, "Fraud": 2, "ok ": 30}, ["fraud", "ok"]),
        ({"ok": 90, "OK": 80, "fraud": 20, "Fraud": 15}, ["fraud", "ok"]),
        ({"ok": 90, "OK": 80, "fraud": 20}, ["fraud", "ok"]),
        ({"a": 20, "A": 15, "other": 30, "Other": 10}, ["A", "a", "other"]),
        ({"yes": 20, "Yes": 15, "no": 50}, ["no", "yes"]),
        ({"a": 20, "A": 15, "b": 50, "B": 1}, ["A", "a", "b"]),
        (
            {"ok": 90, "ok.": 1, "\uff4f\uff4b": 1, "'ok'": 1, "o\u200bk": 1, "bad": 9},
            ["bad", "ok"],
        ),
        ({"<=50K": 90, "<=50K.": 40, ">50K": 30, ">50K.": 15}, ["<=50K", ">50K"]),
        ({"A": 90, "A+": 2, "A-": 9, "!": 9}, ["!", "A", "A+", "A-"]),
        ({"NA": 20, "EU": 50}, ["EU", "NA"]),
        ({"NA": 2, "EU": 50, "US": 9}, None),
        ({"?": 20, "EU": 50, "US": 9}, None),
        ({"NA": 20, "0": 50, "1": 9}, None),
    ],
)
def test_python_and_a_file_have_the_same_classes(rows, classes):
    cells = pd.Series(np.repeat(list(rows), list(rows.values())))
    for labels in (cells, typed_labels(cells).fillna("")):
        if classes is None:
            with pytest.raises(InputError, match="blank"):
                find_classes(labels)
        else:
            assert find_classes(labels).tolist() == classes
            assert set(class_indices(labels, np.array(classes))) == set(range(len(classes)))


def test_a_rare_label_that_may_be_a_typo_is_named():
    with pytest.warns(DataWarning, match="'frad', in only 1 of the rows.* means 'fraud'"):
        find_classes(["ok"] * 50 + ["fraud"] * 20 + ["frad"])
    with warnings.catch_warnings(action="error"):
        find_classes(["grade 1"] * 50 + ["grade 11", "other"])


def test_a_late_word_among_integer_labels_makes_them_all_text():
    batches = [typed_labels(pd.Series(cells)) for cells in (["0", "1"], ["1", "other"])]
    labels = pd.concat(batches).to_numpy()
    classes = find_classes(pd.unique(labels))
    assert classes.tolist() == ["0", "1", "other"]
    assert class_indices(labels, classes).tolist() == [0, 1, 1, 2]


def test_labels_are_trimmed_or_become_integers():
    assert typed_labels(pd.Series(["yes ", "no"])).tolist() == ["yes", "no"]
    assert typed_labels(pd.Series(["10", "2.0", "2"])).tolist() == [10, 2, 2]
    assert typed_labels(pd.Series(["01", "1"])).tolist() == ["01", "1"]
    assert typed_labels(pd.Series(["a", "?"])).isna().tolist() == [False, True]
