"""Each experiment runs from end to end in its quick mode."""

import numpy as np
import pytest

from benchmarks.paper import figure1, mnist, sinc, support_vectors
from benchmarks.paper.problems import Mnist


@pytest.fixture
def fake_mnist(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.random((130, 784), dtype=np.float32), rng.integers(2, size=130)
    monkeypatch.setattr(
        "benchmarks.paper.problems.load_binary_mnist",
        lambda path: (X[:100], y[:100], X[100:], y[100:]),
    )


@pytest.mark.filterwarnings("ignore:The bound is vacuous")
@pytest.mark.usefixtures("fake_mnist")
@pytest.mark.parametrize(
    ("command", "row"),
    [
        (sinc, "| P2L, focused | 0.3 |"),
        (mnist, "| PAC-Bayes, δ/G | 0.6 |"),
        (support_vectors, "| SVR, `gamma=10` | 2 | 1.0000 ± 0.0000 |"),
        (figure1, "| 250 |"),
    ],
    ids=["sinc", "mnist", "support_vectors", "figure1"],
)
def test_quick_run(command, row, tmp_path, capsys):
    command.main(["--quick", "--results", str(tmp_path)])
    printed = capsys.readouterr().out
    assert row in printed
    assert "nan" not in printed.partition("Saved")[0]
    assert len(list(tmp_path.glob("paper_*_quick.png"))) == 1


@pytest.mark.usefixtures("fake_mnist")
def test_mnist_parts_are_disjoint():
    problem = Mnist(None)
    parts = [problem.sample(seed, 20).X for seed in range(5)]
    assert len(np.unique(np.vstack([*parts, problem.X_test]), axis=0)) == 130


@pytest.mark.parametrize("option", [["--trials", "61"], ["--sweep-trials", "0"]])
def test_impossible_counts_are_refused(option):
    with pytest.raises(SystemExit):
        mnist.parse(option)
