"""Fuzzing of model files."""

import io
import json
import math
import random
import re
import zipfile

import numpy as np
import pytest

from mbc_stream import MBC, ModelFileError
from tests.helpers import make_ticket_rows, run_prequential, serialize_model

DRIFTING_ROWS = make_ticket_rows(200) + [
    (x, y | {"queue": "billing" if x["flag"] else "support"}) for x, y in make_ticket_rows(300, seed=1)
]
INVALID_VALUES = [
    None,
    True,
    0,
    -1,
    7,
    2**62,
    10**30,
    0.5,
    float("nan"),
    "queue",
    {},
    ["list"],
    ["list", 1],
    ["array", 0],
]
INVALID_ELEMENTS = [0, 1, -1, 3, 255, 2**31 - 1, 2**62, 1e-300, 1e99, np.inf, np.nan]


def check_corrupt_files_are_rejected_or_usable(data, trial_count):
    """Corrupt the model file `data` in `trial_count` ways. Each result must be rejected at loading, or must work."""
    members = unzip_members(data)
    rejected_count = 0
    for seed in range(trial_count):
        try:
            model = MBC.load(io.BytesIO(corrupt_file(members, random.Random(seed))))
        except ModelFileError:
            rejected_count += 1
            continue
        run_prequential(model, DRIFTING_ROWS[300:420])
        x, _ = DRIFTING_ROWS[-1]
        assert model.explain_one(x).keys() == model.predict_one(x).keys()
        for distribution in model.predict_proba_one(x).values():
            assert sum(distribution.values()) == pytest.approx(1)
        assert MBC.load(io.BytesIO(serialize_model(model))).rows == model.rows
    assert 0 < rejected_count < trial_count


def unzip_members(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zip_members(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def iterate_json_slots(node):
    """Yield the container and the key of each value in a JSON document."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iterate_json_slots(node[key])


def corrupt_document(text, rng):
    document = json.loads(text)
    container, key = rng.choice(list(iterate_json_slots(document)))
    container[key] = rng.choice(INVALID_VALUES)
    return json.dumps(document)


def replace_array(members, reference, change):
    """Return a file in which the array at `reference` is `change(array)`, stored in a new member."""
    _, member_index, *location = reference
    array = np.load(io.BytesIO(members[f"{member_index}.npy"]))
    if location:  # Formats 1 and 2 have a member for each array.
        start, *shape = location
        array = array[start : start + math.prod(shape)].reshape(shape)
    array = change(array)
    file = io.BytesIO()
    np.save(file, array.ravel() if location else array)
    new_reference = ["array", 9999, 0, *array.shape] if location else ["array", 9999]
    document = members["model.json"].decode().replace(json.dumps(reference), json.dumps(new_reference))
    return zip_members(members | {"model.json": document, "9999.npy": file.getvalue()})


def corrupt_array(array, rng):
    if array.dtype.names or not array.size or rng.random() < 0.1:
        array = rng.choice([array[:-1], array[None], np.zeros(array.shape, "i1"), np.ones(array.shape, "f2")])
    else:
        cells = rng.choice([slice(None), rng.randrange(min(array.size, 8))])
        with np.errstate(all="ignore"):
            array.flat[cells] = np.array(rng.choice(INVALID_ELEMENTS)).astype(array.dtype)
    return array


def corrupt_file(members, rng):
    """Return a file with one random change, and with valid checksums."""
    if rng.random() < 0.4:
        return zip_members(members | {"model.json": corrupt_document(members["model.json"], rng)})
    reference = json.loads(rng.choice(re.findall(r'\["array".*?\]', members["model.json"].decode())))
    return replace_array(members, reference, lambda array: corrupt_array(array, rng))
