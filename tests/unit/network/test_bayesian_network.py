import networkx
import numpy as np
import pytest
from pgmpy.readwrite import BIFReader, XMLBIFReader

from mbc_stream import MBC, Network, datasets, evaluate, learners, read_bif, write_bif
from tests.helpers import make_ticket_rows, run_prequential, serialize_model, to_columns, train_model


def make_uniform_network(classes, arcs):
    """Return a network of binary nodes with uniform tables. A node is one letter, and an arc is two."""
    states = dict.fromkeys([*classes, *"".join(arcs)], (0, 1))
    tables = {}
    for name in states:
        parent_count = sum(child == name for _, child in arcs)
        tables[name] = np.full([2] * (parent_count + 1), 0.5)
    return Network.from_arcs(classes, states, arcs, tables)


@pytest.mark.parametrize(
    ("arcs", "family", "components", "treewidth"),
    [
        ("Ax By", "empty-empty", 3, 0),
        ("AB AC Ax By Cz xy xz yz", "tree-DAG", 1, 1),
        ("AB Ax By Cz xy xz", "forest-tree", 2, 1),
        ("AC BC Ax Ay Az xy", "polytree-forest", 1, 2),
        ("Ax Bx By Cy Cz Az", "empty-empty", 1, 2),
    ],
)
def test_graph_properties_match_the_arcs(arcs, family, components, treewidth):
    network = make_uniform_network("ABC", arcs.split())
    assert network.family == family
    assert len(network.components) == components
    assert network.treewidth == treewidth
    moral = networkx.moral_graph(networkx.DiGraph(network.arcs))
    assert networkx.utils.edges_equal(network.pruned_graph.edges, moral.subgraph("ABC").edges)


def test_non_mbc_or_oversized_network_is_rejected_with_its_arcs():
    with pytest.raises(ValueError, match="x -> A"):
        make_uniform_network("AB", ["xA", "AB"])
    with pytest.raises(ValueError, match=r"more than 2 classes.*: A -> z, C -> z\."):
        MBC(learners.Hiton(max_clique=2), network=make_uniform_network("ABC", ["Ax", "Bx", "By", "Cy", "Az", "Cz"]))
    with pytest.raises(ValueError, match="max_table=4: A -> x, B -> x"):
        MBC(learners.Hiton(max_table=4), network=make_uniform_network("AB", ["Ax", "Bx"]))


def test_unknown_variable_is_rejected_with_the_closest_name():
    with pytest.raises(ValueError, match=r"no variable 'qeue'\. Did you mean 'queue'\?"):
        Network(["qeue"], {"queue": [0, 1]}, {}, {"queue": [0.5, 0.5]})


@pytest.mark.parametrize(("extension", "reader"), [("bif", BIFReader), ("xmlbif", XMLBIFReader)])
def test_pgmpy_reads_the_same_tables(tmp_path, extension, reader):
    network = train_model(make_ticket_rows(400)).network if extension == "bif" else datasets.random_network(seed=1)
    write_bif(network, tmp_path / f"n.{extension}")
    pgmpy_model = reader(str(tmp_path / f"n.{extension}")).get_model()
    for name, table in network.tables.items():
        cpd = pgmpy_model.get_cpds(name)
        axes = [cpd.variables.index(member) for member in (*network.parents[name], name)]
        assert cpd.values.transpose(axes) == pytest.approx(table)


@pytest.mark.parametrize("extension", [None, "bif", "xmlbif"])
def test_exported_network_with_numeric_and_missing_values_predicts_the_same(tmp_path, extension):
    rows = []
    for i, (x, y) in enumerate(make_ticket_rows(900)):
        spent = 1e7 * x["minutes"] if i % 4 == 0 and y["queue"] == "billing" else 0
        minutes = None if i % 5 == 0 else x["minutes"]
        labels = {"queue": y["queue"], "late": f"is_{y['urgent']}"}
        rows.append((x | {"spent": spent, "minutes": minutes}, labels))
    original = MBC(discriminative=False).fit(*to_columns(rows[:800]))
    network = original.network
    if extension:
        write_bif(network, tmp_path / f"n.{extension}")
        network = read_bif(tmp_path / f"n.{extension}")
    restored = MBC(network=network)
    for x, _ in rows[800:]:
        assert restored.log_likelihood_one(x, {}) == pytest.approx(original.log_likelihood_one(x, {}))
        assert restored.predict_one(x) == original.predict_one(x)
    assert evaluate.score(original, *restored.network.sample(500, 0))["global_accuracy"] > 0.8


def test_model_initialized_from_a_network_adapts_to_drift(tmp_path):
    stream = datasets.DriftingStream(concepts=2, length=3000, seed=1)
    old_arcs, new_arcs = (set(network.arcs) for network in stream.networks)
    rows = list(stream)
    model = MBC(network=stream.networks[0])
    assert set(model.arcs) == old_arcs == set(model.clone().arcs)

    with_network = evaluate.test_then_train(model, *to_columns(rows[:300]))
    without_network = evaluate.test_then_train(MBC(), *to_columns(rows[:300]))
    assert with_network.mean_accuracy > without_network.mean_accuracy + 0.03
    assert not model.drifts

    model.save(tmp_path / "model")
    resumed = MBC.load(tmp_path / "model")
    assert run_prequential(resumed, rows[300:]) == run_prequential(model, rows[300:])
    assert serialize_model(resumed) == serialize_model(model)
    assert len(set(model.arcs) ^ new_arcs) < len(set(model.arcs) ^ old_arcs)


def test_fit_keeps_the_arcs_of_the_network_and_counts_its_tables():
    true_network = datasets.random_network(2, 3, seed=0)
    uniform_tables = {name: np.ones_like(table) / table.shape[-1] for name, table in true_network.tables.items()}
    model = MBC(network=Network(true_network.classes, true_network.states, true_network.parents, uniform_tables))
    fitted = model.fit(*true_network.sample(20_000, 0)).network
    assert set(fitted.arcs) == set(true_network.arcs)
    assert fitted.tables["c0"] == pytest.approx(true_network.tables["c0"], abs=0.02)


def test_numeric_states_are_categories_and_an_impossible_row_is_learned():
    network = Network.from_arcs(
        ["c"], {"c": [False, True], "x": [7, 3]}, [("c", "x")], {"c": [0.5, 0.5], "x": np.eye(2)}
    )
    model = MBC(network=network)
    assert [model.predict_one({"x": x})["c"] for x in (7, 3.0)] == [False, True]
    model.learn_one({"x": 7, "new": 1}, {"c": True})
    assert 0.9 < model.predict_proba_one({"x": 7})["c"][False] < 0.999
