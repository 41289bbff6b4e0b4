"""The manual's example of a new constraint, dropped into the package as one file."""

import re
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import sys
from wattshed_services.allocator.engine import constraints
constraints.__path__.append(sys.argv[1])

from tests.support.engine import Cell, node, nodes_of
cell = Cell(node("a", labels={"dedicated": "lab"}), node("b"))
print(*nodes_of(cell.place("first", gpus=8)))
print(*(f"{r.reason}: {r.message}" for r in cell.place("second", gpus=8).rejections), sep="\\n")
print(*nodes_of(cell.place("third", gpus=8, selector={"dedicated": "lab"})))
"""


def test_one_module_filters_and_explains(tmp_path):
    root = Path(__file__).parents[2]
    example = re.search(r"```python\n(.*?)```", (root / "docs/architecture.md").read_text(), re.S)
    (tmp_path / "dedicated.py").write_text(example[1])
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, tmp_path], cwd=root, text=True
    )
    first, *refusal, third = printed.splitlines()
    assert (first, third) == ("b", "a")
    assert "dedicated: a can be had only by selecting dedicated" in refusal
