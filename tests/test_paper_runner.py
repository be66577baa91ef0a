"""Saved trials are reused when, and only when, nothing has changed."""

from functools import partial

import pytest

from benchmarks.paper.runner import run_trials


class Problem:
    def __init__(self, name="a", stop_at=None):
        self.name, self.stop_at, self.calls = name, stop_at, []

    def __repr__(self):
        return self.name


def square_trial(problem, *, x, net=None):
    if x == problem.stop_at:
        raise KeyboardInterrupt
    problem.calls.append(x)
    return {"y": x**2}


def cube_trial(problem, *, x, net=None):
    return {"y": x**3}


def run(folder, problem, function=square_trial, **settings):
    trials = [partial(function, x=x, **settings) for x in range(4)]
    return run_trials(problem, {"method": trials}, folder)["method"]


def test_an_interrupted_run_resumes(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, Problem(stop_at=2))
    results = run(tmp_path, problem := Problem())
    assert problem.calls == [2, 3]
    assert results.to_dict("list") == {"x": [0, 1, 2, 3], "y": [0, 1, 4, 9]}


@pytest.mark.parametrize(
    ("name", "net", "n_calls"),
    [
        ("a", {"epochs": 5, "lr": 0.1}, 0),
        ("a", {"lr": 0.2, "epochs": 5}, 4),
        ("b", {"lr": 0.1, "epochs": 5}, 4),
    ],
)
def test_other_settings_or_data_are_run_afresh(tmp_path, name, net, n_calls):
    run(tmp_path, Problem("a"), net={"lr": 0.1, "epochs": 5})
    run(tmp_path, problem := Problem(name), net=net)
    assert len(problem.calls) == n_calls


def test_another_function_is_run_afresh(tmp_path):
    run(tmp_path, Problem())
    assert run(tmp_path, Problem(), cube_trial)["y"].tolist() == [0, 1, 8, 27]
