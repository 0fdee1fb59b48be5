"""The `python` blocks of the README and of the package's page. Those of each page are one script."""

import doctest
import re
from pathlib import Path

import matplotlib
import pytest
from conftest import ROOT

import verger

matplotlib.use("agg")


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run(page: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "programs").symlink_to(ROOT / "programs")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert blocks
    exec("\n".join(blocks), {})


def test_the_packages_own_example_runs() -> None:
    failed, attempted = doctest.testmod(verger)
    assert attempted and not failed
