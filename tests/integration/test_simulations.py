import runpy
import sys

import numpy as np
import pyagrum
import pytest

from mbc_stream import datasets, write_bif
from simulations.drift import trial
from simulations.drift.trial import ExperimentScale, compute_structural_hamming_distance, estimate_kl_divergence
from simulations.online_baselines import to_pyagrum


def make_short_scale(*arguments):
    """Return a scale with short streams, which saves time in river's learners and keeps the shape of the tables."""
    return ExperimentScale(*arguments)._replace(concept_length=60)


@pytest.mark.parametrize("from_file", [False, True])
def test_quick_mode_writes_each_table_and_plot(tmp_path, monkeypatch, from_file):
    monkeypatch.setattr(trial, "ExperimentScale", make_short_scale)
    write_bif(datasets.random_network(2, 4, seed=0), tmp_path / "n.bif")
    arguments = ["borchani", "--network", str(tmp_path / "n.bif"), "--classes", "c0,x3"] if from_file else []
    monkeypatch.setattr(sys, "argv", ["drift", "--quick", "--out", str(tmp_path), *arguments])
    runpy.run_module("simulations.drift")
    assert (tmp_path / "borchani.md").read_text().count("| local | 0.") == 3
    parts = {"borchani"} if from_file else {"borchani", "variations", "detectors"}
    assert {path.stem for path in tmp_path.glob("*.md")} == parts
    assert {path.stem for path in tmp_path.glob("*.png")} == parts


def test_kl_divergence_matches_pyagrum():
    true_network, other_network = datasets.DriftingStream(classes=2, features=4, concepts=2, changed=0.5).networks
    networks = to_pyagrum(true_network), to_pyagrum(other_network)
    exact = pyagrum.ExactBNdistance(*networks).compute()["klPQ"] * np.log(2)
    assert estimate_kl_divergence(true_network, other_network) == pytest.approx(exact, rel=0.03)
    assert (
        compute_structural_hamming_distance(true_network, true_network)
        == 0
        < compute_structural_hamming_distance(true_network, other_network)
    )
