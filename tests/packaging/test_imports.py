import graphlib

import grimp


def test_no_module_imports_itself_by_way_of_others():
    """Imports inside functions and those for type checkers count too."""
    graph = grimp.build_graph("dash_sandboxes", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100
