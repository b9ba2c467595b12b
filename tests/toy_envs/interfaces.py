"""The game behind each interface that Convoy adapts."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from convoy_envs.batch_env import BatchEnv, EnvSpec, Sight, Step
from toy_envs.game import BIT, CHOICE, Game, everyone


class PettingZooBase:
    def __init__(self, game: Game, declare_agents: bool = True) -> None:
        self.game, self.render_mode = game, None
        self.metadata = {"name": "bits", "render_modes": ["rgb_array"]}
        if declare_agents:
            self.possible_agents = game.agents

    def observation_space(self, agent):
        return self.game.observation_spaces[agent]

    def action_space(self, agent):
        return self.game.action_spaces[agent]

    def render(self):
        return np.full((4, 6, 3), self.game.time, np.uint8) if self.render_mode == "rgb_array" else None


class Parallel(PettingZooBase, ParallelEnv):
    """Its global state is the time."""

    state_space = spaces.Box(0, np.inf, (1,))

    def reset(self, seed=None, options=None):
        moment = self.game.reset(seed)
        self.agents = self.game.present
        return moment.obs, moment.infos

    def step(self, actions):
        moment = self.game.step(actions)
        self.agents = self.game.present
        return moment.obs, moment.rewards, moment.terminated, moment.truncated, moment.infos

    def state(self):
        return np.array([self.game.time])


class AEC(PettingZooBase, AECEnv):
    """The world moves when all who act have chosen. It cannot pay pensions or leave an ending unflagged."""

    def __init__(self, game: Game, says_parallelizable: bool = False) -> None:
        super().__init__(game)
        self.metadata["is_parallelizable"] = says_parallelizable

    def reset(self, seed=None, options=None):
        self._seen, self._cumulative_rewards = {}, {}
        self._take(self.game.reset(seed))

    def observe(self, agent):
        return self._seen.get(agent)

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[agent] = 0.0
        self._chosen[agent] = action
        if waiting := [other for other in self.game.acting if other not in self._chosen]:
            self._clear_rewards()
            self.agent_selection = waiting[0]
        else:
            self._take(self.game.step(self._chosen))

    def _take(self, moment):
        self._chosen = {}
        self._seen.update(moment.obs)
        self.agents = list(dict.fromkeys([*self.game.present, *moment.terminated]))
        self.rewards = {agent: moment.rewards.get(agent, 0.0) for agent in self.agents}
        self.terminations = {agent: moment.terminated.get(agent, False) for agent in self.agents}
        self.truncations = {agent: moment.truncated.get(agent, False) for agent in self.agents}
        self.infos = {agent: moment.infos.get(agent, {}) for agent in self.agents}
        self._cumulative_rewards = {a: self._cumulative_rewards.get(a, 0.0) + self.rewards[a] for a in self.agents}
        self.agent_selection = (self.game.acting or self.agents)[0]
        self._deads_step_first()


class Dicts:
    """RLlib's interface without its base class, whose import takes seconds."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self.possible_agents = game.agents
        self.observation_spaces, self.action_spaces = game.observation_spaces, game.action_spaces

    def reset(self, *, seed=None, options=None):
        moment = self.game.reset(seed)
        return moment.obs, moment.infos

    def step(self, actions):
        moment = self.game.step(actions)
        terminated, truncated = moment.terminated | {"__all__": self.game.over}, moment.truncated | {"__all__": False}
        return moment.obs, moment.rewards, terminated, truncated, moment.infos


class Tuples(gymnasium.Env):
    """A Gymnasium environment with an entry for each of two agents."""

    def __init__(self) -> None:
        self.game = Game(everyone([0, 1]))
        self.observation_space, self.action_space = spaces.Tuple([BIT] * 2), spaces.Tuple([CHOICE] * 2)

    def reset(self, *, seed=None, options=None):
        return tuple(self.game.reset(seed).obs.values()), {}

    def step(self, actions):
        moment = self.game.step(dict(enumerate(actions)))
        return tuple(moment.obs.values()), list(moment.rewards.values()), self.game.over, False, {}


class Solo(gymnasium.Env):
    def __init__(self, observation_space=BIT, action_space=CHOICE) -> None:
        self.game = Game(everyone([0]), observation_space, action_space)
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        return self.game.reset(seed).obs[0], {}

    def step(self, action):
        moment = self.game.step({0: action})
        return moment.obs[0], moment.rewards[0], self.game.over, False, {}


class Legacy:
    """The interface before Gymnasium, with one space for all agents and no list of them."""

    def __init__(self) -> None:
        import gym

        self.game = Game()
        self.observation_space, self.action_space = gym.spaces.Box(-1.0, 1.0, (2,)), gym.spaces.Discrete(2)
        self._seed = None

    def seed(self, seed=None):
        self._seed = seed

    def reset(self):
        return self.game.reset(self._seed).obs

    def step(self, actions):
        moment = self.game.step(actions)
        return moment.obs, moment.rewards, {"__all__": self.game.over}, moment.infos


class Batch(BatchEnv):
    """Two agents for four steps, written on arrays."""

    def __init__(self, copies: int) -> None:
        self.copies = copies
        self.spec = EnvSpec(["left", "right"], [BIT] * 2, [CHOICE] * 2)
        self._everyone = np.ones((copies, 2), bool)

    def reset(self, seeds):
        self._generators, self.time = [np.random.default_rng(seed) for seed in seeds], 0
        return Step.opening(self._deal(), self._everyone)

    def step(self, actions):
        reward = (actions[0] == self._bits).astype(np.float32)
        self.time += 1
        over = self._everyone & (self.time % 4 == 0)
        sight = self._deal()
        return Step(sight, self._everyone, self._everyone, over, reward, over, over & False, over[:, 0], last=sight)

    def _deal(self):
        self._bits = np.stack([generator.integers(2, size=2) for generator in self._generators])  # [E, N]
        return Sight([(self._bits[..., None] * 2 - 1).repeat(2, axis=-1).astype(np.float32)])
