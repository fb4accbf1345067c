"""The paper's three illustrations: their designs at full size, and the scripts at a small one."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

# Samples this small leave chains unsettled and cells empty.
pytestmark = pytest.mark.filterwarnings("ignore::jaxchoice.ChoiceWarning")


def load_example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def test_the_designs_are_the_papers():
    rng = np.random.default_rng(0)
    answers = load_example("batteries")["simulate_choices"](175, rng)
    assert len(answers) == 175 * 32
    assert answers["consider"].mean() == pytest.approx(0.82, abs=0.03)
    concepts = answers.drop(columns=["person", "consider"])
    for k, first in enumerate(concepts):
        for second in concepts.columns[:k]:
            assert np.linalg.matrix_rank(pd.crosstab(concepts[first], concepts[second])) == 1
    trips = load_example("salmon")["simulate_choices"](1327, rng).groupby("trip")["choice"]
    assert (len(trips), trips.size().min(), trips.size().max()) == (1327, 3, 20)
    assert (trips.sum() == 1).all()
    plans = load_example("tariffs")["simulate_choices"](206, rng)
    assert len(plans) == 206 * 21 * 2
    assert (plans.groupby("person")["held_out"].sum() == 2 * 2).all()
    assert set(plans.groupby(["person", "pair"])["choice"].sum()) == {0, 1}


@pytest.mark.parametrize(
    ("name", "options", "shown"),
    [
        ("batteries", "--people 60 --splits 2 --starts 2", "conditional_hit_rate"),
        ("salmon", "--trips 300 --splits 2", "paired difference from logit"),
        ("tariffs", "--people 20 --samples 50 --forms exponential", "hit_rate_out"),
    ],
)
def test_it_runs_and_says_that_it_is_simulated(name, options, shown, capsys, tmp_path, monkeypatch):
    if name == "tariffs":
        pytest.importorskip("numpyro")
    monkeypatch.chdir(tmp_path)
    load_example(name)["main"](options.split())
    printed = capsys.readouterr().out
    assert printed.startswith("Simulated data")
    assert shown in printed
    assert (tmp_path / "tariffs.png").exists() == (name == "tariffs")
