import itertools

import networkx
import pytest

from mbc_stream.network import counting


def list_subsets(arcs):
    return [list(itertools.compress(arcs, bits)) for bits in itertools.product((0, 1), repeat=len(arcs))]


def list_dags(nodes):
    """Return all DAGs over `nodes`, as lists of arcs."""
    graphs = list_subsets(list(itertools.permutations(nodes, 2)))
    return [graph for graph in graphs if networkx.is_directed_acyclic_graph(networkx.DiGraph(graph))]


def list_covering_bridges(classes, features):
    """Return all bridge subgraphs that cover every node."""
    graphs = list_subsets(list(itertools.product(classes, features)))
    return [graph for graph in graphs if len(set(itertools.chain(*graph))) == len(classes + features)]


@pytest.mark.parametrize(("classes", "features"), [("A", "xy"), ("AB", "xy"), ("AB", "xyz"), ("ABC", "xy")])
def test_structure_counts_equal_enumeration(classes, features):
    sizes = (len(classes), len(features))
    graphs = itertools.product(list_dags(classes), list_covering_bridges(classes, features), list_dags(features))
    component_counts = [networkx.number_connected_components(networkx.Graph(a + b + c)) for a, b, c in graphs]
    assert counting.mbcs(*sizes, bridged=True) == len(component_counts)
    assert counting.mbcs(*sizes) == len(list_dags(classes)) * len(list_dags(features)) * 2 ** (sizes[0] * sizes[1])
    assert [counting.decomposable_mbcs(*sizes, r) for r in range(4)] == [component_counts.count(r) for r in range(4)]


def test_counts_for_3_classes_and_4_features_match_known_values():
    assert counting.dags(4) == len(list_dags("wxyz"))
    assert counting.bridges(3, 4) == len(list_covering_bridges("ABC", "wxyz"))
    assert counting.mbcs(3, 4, bridged=True) == 29_335_575
    assert counting.decomposable_mbcs(3, 4, 3) == 6 * 6 * 3  # the pair of features, the matching, the pair's graph
