from tests.support.engine import Cell, node


def test_the_nodes_that_changed_since_a_layout_come_once_each_and_the_latest_last():
    cell = Cell(*(node(name, rack="r1") for name in ("n1", "n2", "n3", "n4")))
    index = cell.engine.state.index
    first = index.layout
    cell.label("n3", rack="r2")
    cell.label("n1", rack="r2")
    second = index.layout
    cell.label("n3", rack="r3")

    def since(layout):
        return [one.name for one in index.changed_since(layout)]

    assert since(-1) == ["n2", "n4", "n1", "n3"]
    assert since(first) == ["n1", "n3"]
    assert since(second) == ["n3"]
    assert since(index.layout) == []
