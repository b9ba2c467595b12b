"""Small environments on which the defaults, or some usual settings, do not learn. Each has one cause."""

import numpy as np
from gymnasium import spaces

from convoy_envs.array_env import ArrayEnv
from convoy_envs.batch_env import EnvSpec, Sight


class Trouble(ArrayEnv):
    """`note` [E, N] is a number that each agent's episode keeps, and `clock` [E] counts its steps."""

    def __init__(self, copies, agents, seen, options, steps):
        ids = [f"agent_{number}" for number in range(agents)]
        spec = EnvSpec(ids, [spaces.Box(-1, 1, (seen,))] * agents, [spaces.Discrete(options)] * agents)
        super().__init__(copies, spec, time_limit=steps)
        self.note, self.clock, self.steps = np.zeros((copies, agents)), np.zeros(copies, int), steps

    def begin(self, copy, generator):
        self.note[copy], self.clock[copy] = self.first_note(generator), 0

    def first_note(self, generator):
        return 0

    def advance(self, actions):
        reward = np.broadcast_to(self.pay(actions[0]), self.note.shape).astype(np.float32)
        self.clock += 1
        return reward, self.alive & (self.clock >= self.steps)[:, None]

    def look(self):
        parts = [np.broadcast_to(part, self.note.shape) for part in self.sees()]
        return Sight([np.stack(parts, -1).astype(np.float32)])

    def at(self, time):
        return (self.clock == time)[:, None]


class Savings(Trouble):
    """The first action takes 1 now, or 10 at the last step."""

    def __init__(self, copies, steps=400):
        super().__init__(copies, 2, 3, 2, steps)

    def pay(self, action):
        self.note = np.where(self.at(0), 2 * action - 1, self.note)
        return self.at(0) * (self.note < 0) + 10 * self.at(self.steps - 1) * (self.note > 0)

    def sees(self):
        return self.clock[:, None] / self.steps, self.note, self.at(0)


class Lock(Trouble):
    """Each of `digits` actions in a row must be right, and a wrong one starts anew. An open lock pays 1."""

    def __init__(self, copies, digits=12):
        super().__init__(copies, 2, digits + 1, 4, digits + 4)
        self.code = np.random.default_rng(0).integers(4, size=digits + 1)

    def pay(self, action):
        was_open, is_right = self.note == len(self.code) - 1, action == self.code[self.note.astype(int)]
        self.note = np.where(was_open, self.note, (self.note + 1) * is_right)
        return ~was_open & (self.note == len(self.code) - 1)

    def sees(self):
        return [self.note == place for place in range(len(self.code))]


class Recall(Trouble):
    """A cue shows at the first step, and the last action must repeat it."""

    def __init__(self, copies, steps=6):
        super().__init__(copies, 2, 2, 2, steps)

    def first_note(self, generator):
        return generator.choice([-1, 1], 2)

    def pay(self, action):
        return self.at(self.steps - 1) * (2 * action - 1 == self.note)

    def sees(self):
        return self.at(0) * self.note, self.clock[:, None] / self.steps


class Whisper(Recall):
    """Each must repeat the cue that the other sees."""

    def __init__(self, copies):
        super().__init__(copies, steps=1)

    def pay(self, action):
        return 2 * action - 1 == self.note[:, ::-1]


class Echo(Recall):
    """Each must repeat its own cue, which nothing hides."""

    def __init__(self, copies):
        super().__init__(copies, steps=1)


class Chairs(Trouble):
    """Three agents see the same, and earn 1 each if no two take the same chair."""

    def __init__(self, copies):
        super().__init__(copies, 3, 1, 3, 1)

    def pay(self, action):
        return (np.diff(np.sort(action), axis=1) > 0).all(1, keepdims=True)

    def sees(self):
        return [1.0]


class Shifts(Recall):
    """Agents see cues of their own. The first must repeat its cue, and the second do the opposite."""

    def __init__(self, copies):
        super().__init__(copies, steps=1)

    def first_note(self, generator):
        return generator.uniform(-1, 1, 2)

    def pay(self, action):
        return (action > 0) == (self.note * [1, -1] > 0)


class Sledge(Trouble):
    """Each pushes a sledge to stand at 0, and sees its place but not its speed."""

    def __init__(self, copies):
        super().__init__(copies, 2, 1, 3, 40)
        self.speed = np.zeros_like(self.note)

    def begin(self, copy, generator):
        self.note[copy], self.speed[copy], self.clock[copy] = *generator.uniform(-1, 1, (2, 2)), 0

    def pay(self, action):
        self.speed = (self.speed + 0.3 * (action - 1)).clip(-2, 2)
        self.note = (self.note + 0.3 * self.speed).clip(-4, 4)
        return -abs(self.note) - 0.3 * abs(self.speed)

    def sees(self):
        return [self.note / 4]
