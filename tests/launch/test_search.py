"""`mode=tune`, on a real Ray."""

import json
import shlex

import optuna
import pytest

import convoy
from convoy.cli import main
from convoy.config.schema import validate
from convoy.launch.search.ledger import SearchLedger, Trial
from convoy.launch.search.scoring import Score
from convoy.launch.search.searcher import LedgerSearcher, LedgerStopper, falls_behind
from convoy.launch.search.space import Space
from runs.tools import rows, train

PAYING = """
import gymnasium

class Paying(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, pay):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        if self.pay == 3:
            raise ValueError("this one is broken")
        return 0, float(self.pay), True, False, {}
"""


@pytest.mark.slow
def test_a_resumed_search_finishes_its_trials_and_prints_the_best(tmp_path, monkeypatch, capsys):
    (tmp_path / "paying.py").write_text(PAYING)
    monkeypatch.syspath_prepend(tmp_path)
    folder = tmp_path / "search"
    run = ["experiment=debug", "env=custom", "env.factory=paying.Paying", "eval.episodes=0", "stop.iterations=6"]
    own = ["mode=tune", f"run_dir={folder}", "search.parallel=1", "search.trials=5", "search.space.algo=null"]
    own += ["+env.kwargs={pay:1}", "+search.space.env.kwargs.pay=[1,2,3,4,5]"]

    # What a search leaves when it is killed: one trial finished, and three begun, of which one has a checkpoint.
    folder.mkdir()
    ledger = SearchLedger(folder, convoy.check(convoy.compose(*run, *own)).config)
    for pay in (4, 2, 3, 5):
        ledger.add({"env.kwargs.pay": str(pay)}, [f"env.kwargs.pay={pay}"])
    ledger.trials[0].status, ledger.trials[0].scores = "finished", [(0.2, 4.0), (0.4, 4.0), (0.9, 4.0), (1.0, 4.0)]
    ledger.save()
    convoy.train(convoy.compose(*run, "+env.kwargs.pay=5", "stop.iterations=2", f"run_dir={folder}/trial-003"))

    assert main([*run, *own]) == 0
    trials = json.loads((folder / "search.json").read_text())["trials"]
    assert [trial["status"] for trial in trials[:4]] == ["finished", "stopped early", "failed", "finished"]
    assert len(trials) == 5
    assert trials[4]["status"] != "running"
    assert "this one is broken" in trials[2]["error"]
    assert not (folder / "trial-000").exists()
    assert json.loads((folder / "trial-001/summary.json").read_text())["iterations"] < 6
    assert "Resuming after iteration 2" in (folder / "trial-003.log").read_text()

    command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    best = convoy.compose(*(word for word in command if "=" in word))
    assert (best.mode, best.run_dir, best.env.kwargs.pay, best.stop.iterations) == ("train", None, 5, 6)

    assert main([*run, *own, "stop.iterations=7"]) == 2
    assert "another stop.iterations" in capsys.readouterr().err


def searcher_after(trials, folder, *typed):
    config = validate(convoy.compose("search.space.algo.gamma=null", *typed))
    ledger = SearchLedger(folder, config)
    ledger.trials += trials
    return LedgerSearcher(config.search, Space(config.search, []), ledger, seed=0, config_of=str, announce=print)


@pytest.mark.parametrize(("goal", "low", "high"), [("min", 1e-4, 3e-4), ("max", 1e-3, 3e-3)])
def test_new_points_lie_near_the_best_of_the_earlier_trials(goal, low, high, tmp_path):
    """The score is the learning rate itself. A third of the points drawn at random would lie in each range."""
    rates = [1e-4 * 30 ** (n / 30) for n in range(30)]
    earlier = [Trial("earlier", {"algo.lr": rate}, [], "finished", [(1.0, rate)]) for rate in rates]
    searcher = searcher_after(earlier, tmp_path, f"search.goal={goal}")
    for name in "abcde":
        searcher.suggest(name)
        rate = searcher.live[name].point["algo.lr"]
        assert low <= rate <= high
        searcher.on_trial_complete(name, {"share": 1.0, "score": rate})


def test_unfinished_trials_come_first_unless_the_space_has_changed(tmp_path):
    outside, inside = Trial("outside", {"algo.lr": 0.5}, []), Trial("inside", {"algo.lr": 1e-3}, [])
    searcher = searcher_after([outside, inside], tmp_path)
    searcher.suggest("first")
    assert (searcher.live["first"], outside.status) == (inside, "failed")
    searcher.on_trial_complete("first", error=True)  # its process has died, which a resume mends
    assert inside.status == "running"


def test_a_search_gives_up_after_four_new_failures_without_a_score(tmp_path):
    searcher = searcher_after([Trial("earlier", {"algo.lr": 1e-3}, [], "failed")], tmp_path)
    stopper, verdicts = LedgerStopper(searcher), []
    for name in "abcd":
        searcher.suggest(name)
        searcher.on_trial_complete(name, {"failure": "broken"})
        verdicts.append(stopper.stop_all())
    assert verdicts == [False, False, False, True]


def test_a_trial_is_stopped_at_a_rung_unless_it_is_in_the_best_third():
    # The rungs are 0.1, 0.3 and 0.9. At the first, the others had 1, 2, 3 and 4, whose best third begins at 3 for the
    # goal max and at 2 for min. One of them has reached the second, with 10.
    others = [Trial("other", {}, [], "stopped early", [(0.12, score)]) for score in (1, 2, 3)]
    others.append(Trial("other", {}, [], "running", [(0.05, 0), (0.1, 4), (0.4, 10)]))
    search = validate(convoy.compose()).search

    def stops(share, score, earlier=(), **settings):
        trial = Trial("new", {}, [], scores=list(earlier))
        return falls_behind(trial, share, score, [*others, trial], search.model_copy(update=settings))

    assert [stops(0.1, 2.9), stops(0.1, 3.1)] == [True, False]
    assert [stops(0.1, 2.1, goal="min"), stops(0.1, 1.9, goal="min")] == [True, False]
    assert [stops(0.35, 9), stops(0.35, 11)] == [True, False]  # only the highest rung counts
    assert not stops(0.05, 0)  # within the grace
    assert not stops(0.2, 0, earlier=[(0.1, 5)])  # it has passed this rung
    assert not stops(0.95, 0)  # the first at its rung
    assert not stops(1.0, 0)
    assert not stops(0.35, 0, grace=1)


@pytest.mark.parametrize("typed", [["search=ppo", "algo=cc_ppo"], ["search=q_learning", "algo=qmix"]])
def test_the_shipped_spaces_fit_their_algorithms_and_a_typed_key_is_not_searched(typed):
    space = Space(validate(convoy.compose(*typed)).search, [*typed, "algo.lr=0.5"])
    assert "algo.gamma" in space.dimensions
    assert "algo.lr" not in space.dimensions
    convoy.compose(*typed, *space.overrides(optuna.create_study().ask(space.distributions()).params))


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (
            ["search.space.algo.lr=null", "search.space.algo.gamma=null", "+search.space.algo.clap=[1]"],
            "search.space.algo.clap does not fit this run",
        ),
        (["search.space.algo.lr=null", "search.space.algo.gamma=[2]"], "algo.gamma=2 is not valid"),
        (["search.space.algo.lr.low=0"], "0 < low"),
        (["search.space.algo.gamma=0.9"], "must be a list of choices"),
        (["search.space.algo=null"], "Nothing is left to search"),
        (["stop.env_steps=null"], "needs a budget"),
    ],
)
def test_a_search_that_cannot_work_is_refused(typed, message, tmp_path, capsys):
    assert main(["mode=tune", f"run_dir={tmp_path}/search", *typed]) == 2
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("typed", "name", "goal"),
    [
        ("env=sumo env.map=cologne1", "best delay", "min"),
        ("env=jaxmarl env.id=8m", "best win_rate", "max"),
        ("env=sumo search.metric=train/return", "train/return", "max"),
    ],
)
def test_trials_are_ranked_by_what_chooses_their_checkpoints(typed, name, goal):
    score = Score.of(validate(convoy.compose(*typed.split())))
    assert (score.name, score.goal) == (name, goal)


def test_a_zero_sum_games_trials_are_scored_against_opponents(tmp_path):
    train(tmp_path, "env=openspiel", "eval.every_env_steps=1", "eval.selection_episodes=51", "stop.iterations=1")
    (row,) = rows(tmp_path)
    assert row[Score.of(validate(convoy.compose())).key] == row["selection/versus/return"] != row["train/return"]
