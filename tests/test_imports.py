from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_one_another_in_a_circle_even_for_annotations():
    graph = grimp.build_graph("pgm", "pgm_models", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # A CycleError lists the circle.
    assert order.index("pgm.graph.graph") < order.index("pgm.graph.model")
