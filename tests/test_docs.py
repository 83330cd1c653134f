"""Every Python block of the README and the manual runs. The blocks of one page share their names."""

import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
}


@pytest.mark.parametrize("page", BLOCKS)
def test_the_examples_run(page, tmp_path, monkeypatch, recwarn):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    names = {}
    for number, block in enumerate(BLOCKS[page], 1):
        exec(compile(block, f"{page}, block {number}", "exec"), names)
    plt.close("all")
    # The recipes say that some genes diverge, and that the network does not converge.
    expected = ["Not every fit", "NOT_CONVERGED"] if page == "recipes.md" else []
    assert [str(warning.message)[:13] for warning in recwarn] == expected
