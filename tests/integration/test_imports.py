import grimp
import networkx as nx
import pytest


@pytest.mark.parametrize("package", ["mbc_stream", "mbc_connectors"])
def test_import_graph_has_no_cycle(package):
    """The linter orders the packages. This also covers the modules within one, and imports for annotations alone."""
    graph = grimp.build_graph(package, cache_dir=None)
    imports = nx.DiGraph({module: graph.find_modules_directly_imported_by(module) for module in graph.modules})
    assert imports.number_of_edges() > 100
    assert next(nx.simple_cycles(imports), None) is None
