"""Returns against values worked out by hand. With gamma = 0.1, each digit shows which step it came from."""

import pytest
import torch

from convoy.algorithms.returns import lambda_returns
from convoy.data.teams import Teams
from convoy.data.timeline import member_timeline, own_timeline, team_timeline
from harness import written_rollout

NAN = float("nan")


def returns_of(timeline, values, last=0.0, lam=1.0, n_steps=None):
    """For each agent or team, the return of each step, or None where it has no closed decision."""
    value = torch.tensor(values, dtype=torch.float32).T[:, None]
    returns, closed = lambda_returns(timeline, value, torch.full_like(value[1:], last), 0.1, lam, n_steps)
    columns = zip(returns[:, 0].T.tolist(), closed[:, 0].T.tolist(), strict=True)
    return [[round(x, 5) if known else None for x, known in zip(*column, strict=True)] for column in columns]


def test_a_cut_bootstraps_from_the_next_value():
    rollout = written_rollout("A-A-A-A", reward=[[1, 2, 3]])
    assert returns_of(own_timeline(rollout), [[7, 7, 7, 4]]) == [[1.234, 2.34, 3.4]]


def test_termination_does_not_bootstrap_and_hides_the_next_episode():
    rollout = written_rollout("A-AxA-A", reward=[[1, 2, 3]], episode_end=[1])
    assert returns_of(own_timeline(rollout), [[7, 7, 7, 4]], last=9) == [[1.2, 2, 3.4]]


def test_truncation_bootstraps_from_the_last_observation_not_the_next_episodes_first():
    rollout = written_rollout("A-A|A-A", reward=[[1, 2, 3]], episode_end=[1])
    assert returns_of(own_timeline(rollout), [[7, 7, 7, 4]], last=9) == [[1.29, 2.9, 3.4]]


@pytest.mark.parametrize(("life", "expected"), [("A-AxA", [1.2, 2]), ("A-A|A", [1.29, 2.9])])
def test_an_end_on_the_cut_ignores_the_value_after_it(life, expected):
    rollout = written_rollout(life, reward=[[1, 2]], episode_end=[1])
    assert returns_of(own_timeline(rollout), [[7, 7, 500]], last=9) == [expected]


def test_lambda_mixes_values_with_returns():
    rollout = written_rollout("A-A-A-A", reward=[[1, 2, 3]])
    # By GAE's own formula: deltas 1 + 2 - 10 = -7, 2 + 3 - 20 = -15, 3 + 4 - 30 = -23, and gamma * lambda = 0.05.
    # Advantages -7 - 0.75 - 0.0575, -15 - 1.15 and -23; plus the values 10, 20 and 30.
    assert returns_of(own_timeline(rollout), [[10, 20, 30, 40]], lam=0.5) == [[2.1925, 3.85, 7]]


def test_one_agent_terminates_while_another_is_truncated():
    rollout = written_rollout("A-AxA", "A-A|A", reward=[[1, 2], [3, 4]], episode_end=[1])
    assert returns_of(own_timeline(rollout), [[7] * 3] * 2, last=9) == [[1.2, 2], [3.49, 4.9]]


def test_an_absent_agents_value_is_never_read():
    rollout = written_rollout("Ax.-.-A-A", reward=[[1, 0, 0, 5]])
    assert returns_of(own_timeline(rollout), [[7, NAN, NAN, 7, 6]]) == [[1, None, None, 5.6]]


def test_a_reward_after_the_end_is_discounted_and_goes_to_the_latest_action_of_that_episode():
    rollout = written_rollout("A-Ax.-.-A-A", reward=[[1, 2, 3, 4, 5]], episode_end=[3])
    assert returns_of(own_timeline(rollout), [[7, 7, 7, 7, 7, 6]]) == [[1.234, 2.34, None, None, 5.6]]


def test_in_a_game_of_turns_the_dead_are_discounted_once_a_round():
    lives = "Ax.-.-.-.-.", "w-A-w-A-wx.", "w-w-A-w-Ax."
    rollout = written_rollout(*lives, reward=[[1, 0, 0, 0, 300], [0] * 5, [0] * 5], episode_end=[4])
    assert returns_of(own_timeline(rollout), [[0] * 6] * 3)[0][0] == 4  # two rounds later


def test_turns_are_discounted_once_each_and_collect_what_is_paid_while_waiting():
    rollout = written_rollout("A-w-A-wx.", "w-A-w-Ax.", reward=[[1, 2, 3, 4], [50, 1, 0, 6]], episode_end=[3])
    # First player: (1 + 2) + 0.1 * (3 + 4). The second has no action to credit the 50 to: (1 + 0) + 0.1 * 6.
    assert returns_of(own_timeline(rollout), [[9] * 5] * 2) == [[3.7, None, 7, None], [None, 1.6, None, 6]]


def test_a_turn_that_is_open_at_the_cut_is_not_learned_from_but_bootstrapped_to():
    rollout = written_rollout("A-w-A-w", reward=[[1, 2, 900]])
    assert returns_of(own_timeline(rollout), [[9, NAN, 4, NAN]]) == [[3.4, None, None]]


def test_a_team_sums_its_rewards_and_bootstraps_if_a_member_was_truncated():
    lives = "Ax.-A", "A-A|A", "A-AxA"
    rollout = written_rollout(*lives, reward=[[1, 2], [3, 4], [5, 6]], episode_end=[1])
    timeline = team_timeline(rollout, Teams([[0, 1], [2]]))
    # First team: 1 + 3, then 2 + 4, of which the 2 is paid to a dead member.
    assert returns_of(timeline, [[7] * 3] * 2, last=9) == [[4.69, 6.9], [5.6, 6]]


def test_a_dead_members_last_action_shares_in_what_its_team_earns_later():
    rollout = written_rollout("Ax.-.", "A-A-A", reward=[[1, 0], [2, 4]])
    timeline = member_timeline(rollout, Teams([[0, 1]]))
    assert returns_of(timeline, [[7, 7, 5], [7, 7, 6]]) == [[3.45, 4.5], [3.46, 4.6]]


@pytest.mark.parametrize(
    ("life", "n_steps", "expected"),
    [
        ("A-A-A-A-A", 1, [1.6, 2.7, 3.8, 4.9]),
        ("A-A-A-A-A", 2, [1.27, 2.38, 3.49, 4.9]),
        ("A-AxA-A-A", 2, [1.2, 2, 3.49, 4.9]),
        ("A-w-A-A-A", 1, [3.7, None, 3.8, 4.9]),  # it counts decisions, not the steps between them
        ("A-w-A-A-A", 2, [3.38, None, 3.49, 4.9]),
    ],
)
def test_an_n_step_return_takes_the_value_after_n_decisions(life, n_steps, expected):
    rollout = written_rollout(life, reward=[[1, 2, 3, 4]], episode_end=[1] * ("x" in life))
    assert returns_of(own_timeline(rollout), [[5, 6, 7, 8, 9]], n_steps=n_steps) == [expected]
