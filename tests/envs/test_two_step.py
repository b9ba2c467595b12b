import itertools

import numpy as np

from convoy_envs.two_step import TwoStep


def test_every_way_to_play():
    # A copy for each choice of both agents' first moves and both agents' second moves.
    moves = np.array(list(itertools.product(range(2), repeat=4)))
    env = TwoStep(16)
    opening = env.reset(range(16))
    middle, end = env.step([moves[:, :2]]), env.step([moves[:, 2:]])

    assert opening.sight.state.tolist() == [[1, 0, 0]] * 16
    assert middle.sight.state.tolist() == [[0, 1, 0]] * 8 + [[0, 0, 1]] * 8
    assert (middle.sight.obs[0] == middle.sight.state[:, None]).all()
    assert not middle.reward.any()
    assert not middle.episode_end.any()

    assert end.reward.T.tolist() == [[3.5] * 8 + [0, 0.5, 0.5, 4] * 2] * 2
    assert end.terminated.all()
    assert not end.truncated.any()
    assert end.episode_end.all()
    assert end.sight.state.tolist() == [[1, 0, 0]] * 16
