import inspect
import io
import json
import os
import pickle
import re
import sys

import numpy as np
import pytest
from river import drift

from mbc_stream import MBC, ModelFileError, datasets, learners
from mbc_stream.network import Structure
from tests.file_corruption import (
    DRIFTING_ROWS,
    check_corrupt_files_are_rejected_or_usable,
    replace_array,
    unzip_members,
    zip_members,
)
from tests.helpers import compute_accuracy, make_ticket_rows, run_prequential, serialize_model, to_columns, train_model

QUICK_OPTIONS = {"generations": 1, "population": 4, "restarts": 0, "em_rounds": 1, "max_depth": 1}


@pytest.fixture
def path(tmp_path):
    train_model(make_ticket_rows(200)).save(tmp_path / "model")
    return tmp_path / "model"


def rewrite_document(path, change):
    members = unzip_members(path.read_bytes())
    members["model.json"] = change(members["model.json"].decode())
    path.write_bytes(zip_members(members))


def fit_small_model(name):
    cls = learners.NAMES[name]
    learner = cls(**{option: value for option, value in QUICK_OPTIONS.items() if option in cls().get_params()})
    return MBC(learner, window=100, lag=1).fit(*to_columns(make_ticket_rows(100)))


@pytest.mark.parametrize("options", [{}, {"lag": 2}, {"adaptation": "global"}, {"discriminative": False}], ids=str)
@pytest.mark.parametrize("saved_row_count", [0, 1, 1030, 1700])
def test_loaded_model_resumes_like_uninterrupted_model(saved_row_count, options, tmp_path):
    stream = datasets.DriftingStream(concepts=3, length=1000, seed=1)
    rows = [(x | {"id": str(i), f"key{i // 3}": 1, "level": i % 17 / 3}, y) for i, (x, y) in enumerate(stream)]
    model = train_model(rows[:saved_row_count], window=700, **options)
    model.save(tmp_path / "model")
    resumed = MBC.load(tmp_path / "model")
    assert run_prequential(resumed, rows[saved_row_count:]) == run_prequential(model, rows[saved_row_count:])
    assert list(resumed.drifts) == list(model.drifts) != []
    assert serialize_model(resumed) == serialize_model(model)


def test_labels_and_names_keep_their_types(tmp_path):
    y = {1: True, "1": 1, ("a", 2): "1", "real": 1.0, "numpy": np.int64(4)}
    model = train_model([({0: 1.5, "0": "x"}, y)] * 5)
    model.save(tmp_path / "model")
    for result in (model.predict_one({}), MBC.load(tmp_path / "model").predict_one({})):
        assert result == y
        assert [type(value) for value in result.values()] == [bool, int, str, float, int]


@pytest.mark.parametrize("fraction", [0, 0.0001, 0.5, 0.999])
def test_truncated_file_is_rejected(path, fraction):
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(ModelFileError, match="truncated"):
        MBC.load(path)


def test_pickle_is_rejected_without_being_executed(path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("created")),)

    path.write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ModelFileError, match="not an mbc-stream model"):
        MBC.load(path)
    assert not path.with_name("created").exists()


def test_newer_format_is_rejected(path):
    rewrite_document(path, lambda text: json.dumps(json.loads(text) | {"version": 99}))
    with pytest.raises(ModelFileError, match="newer"):
        MBC.load(path)


def test_disallowed_class_is_rejected(path):
    rewrite_document(
        path,
        lambda text: text.replace('"learner": null', '"learner": ["object", "subprocess:Popen", ["tuple"], null]'),
    )
    with pytest.raises(ModelFileError, match="subprocess:Popen"):
        MBC.load(path)


def test_inconsistent_row_count_is_rejected(path):
    rewrite_document(path, lambda text: text.replace('"rows": 200', '"rows": 100'))
    with pytest.raises(ModelFileError, match="damaged"):
        MBC.load(path)


def test_failed_save_keeps_old_file_and_leaves_no_temporary_file(path):
    before = path.read_bytes()
    with pytest.raises(TypeError, match="cannot be saved"):
        train_model([({object(): 1}, {"c": 1})]).save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_corrupt_file_of_streamed_model_is_rejected_or_usable():
    model = train_model(DRIFTING_ROWS[:300], window=100, lag=1)
    check_corrupt_files_are_rejected_or_usable(serialize_model(model), trial_count=50)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("learner_name", ["mbc-tree", "gaussian-decomposable"])
def test_corrupt_file_of_fitted_model_is_rejected_or_usable(learner_name):
    check_corrupt_files_are_rejected_or_usable(serialize_model(fit_small_model(learner_name)), trial_count=50)


def fill_array(data, key, value):
    members = unzip_members(data)
    reference = json.loads(re.search(rf'"{key}": (\["array".*?\])', members["model.json"].decode())[1])
    return io.BytesIO(replace_array(members, reference, lambda array: np.full_like(array, value)))


@pytest.mark.parametrize(("key", "message"), [("is_alarmed", "has an alarm"), ("tallies", "do not add up")])
def test_inconsistent_arrays_are_rejected(path, key, message):
    with pytest.raises(ModelFileError, match=message):
        MBC.load(fill_array(path.read_bytes(), key, 1))


def test_infinite_gradient_sums_leave_model_usable(path):
    model = MBC.load(fill_array(path.read_bytes(), "squares", np.inf))
    rows = make_ticket_rows(100, seed=1)
    assert compute_accuracy(run_prequential(model, rows), rows) > 0.85
    for distribution in model.predict_proba_one(rows[0][0]).values():
        assert sum(distribution.values()) == pytest.approx(1)


def test_detector_with_missing_attribute_is_rejected(path):
    train_model(make_ticket_rows(200), detector=drift.binary.DDM()).save(path)
    rewrite_document(path, lambda text: text.replace('"_drift_detected"', '"other"'))
    with pytest.raises(ModelFileError, match="_drift_detected"):
        MBC.load(path)


def test_invalid_learner_option_is_rejected(path):
    MBC(learners.MBCTree()).save(path)
    rewrite_document(path, lambda text: text.replace('"n_jobs": null', '"n_jobs": 0'))
    with pytest.raises(ModelFileError, match="n_jobs"):
        MBC.load(path)


@pytest.mark.parametrize("name", learners.NAMES)
def test_file_contains_no_internal_class_name(name):
    modules = [module for path, module in sys.modules.items() if path.startswith("mbc_stream.")]
    classes = [cls for module in modules for cls in vars(module).values() if inspect.isclass(cls)]
    class_names = {cls.__name__ for cls in classes if cls.__module__.startswith("mbc_stream.")}
    text = unzip_members(serialize_model(fit_small_model(name)))["model.json"].decode()
    assert learners.NAMES[name].__name__ in class_names
    assert not class_names & set(re.findall(r"\w+", text))
    assert "mbc_stream" not in text


def test_file_is_compressed():
    data = serialize_model(train_model(make_ticket_rows(1000)))
    assert len(data) < sum(map(len, unzip_members(data).values())) / 2


class FixedArcs(learners.Learner):
    def __init__(self, arcs):
        super().__init__()
        self.arcs = arcs

    def learn(self, sample):
        first, second = sample.classes
        feature = np.flatnonzero((sample.position < 0) & (sample.size > 0))[0]
        variables = {"first": first, "second": second, "feature": feature, "nothing": len(sample.size)}
        structure = Structure.empty(len(sample.size))
        for parent, child in self.arcs:
            structure.parents[0, variables[child], 0] = variables[parent]
        return structure


@pytest.mark.parametrize(
    ("arcs", "message"),
    [
        ([("first", "second"), ("second", "first")], "a cycle"),
        ([("feature", "first")], "from a feature to a class"),
        ([("nothing", "first")], "no variable"),
    ],
)
def test_illegal_graph_from_custom_learner_is_rejected_and_not_saved(arcs, message):
    model = MBC(FixedArcs(arcs))
    with pytest.raises(ValueError, match=message):
        run_prequential(model, make_ticket_rows(100))
    assert MBC.load(io.BytesIO(serialize_model(model))).arcs == model.arcs == []
