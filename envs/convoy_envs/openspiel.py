"""`env=openspiel`: a game of OpenSpiel's as a `BatchEnv`. A step is one move, and chance moves by itself."""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from convoy_envs.batch_env import Actions, BatchEnv, Controller, EnvSpec, Sight, Step
from convoy_envs.refusal import Refusal, suggest

State: TypeAlias = Any  # pyspiel's
MOST_HISTORIES = 20_000  # for the exact exploitability; Leduc poker has 9,457
MOST_MOVES = 30  # in such a game, so that a large one is told at once
PYTHON_GAMES = ("open_spiel.python.games", "open_spiel.python.mfg.games")
# OpenSpiel calls these games general-sum.
CONTESTS = ("battleship", "crazy_eights", "hearts", "laser_tag", "oh_hell", "snake", "spades")
SIGNALLING = ("lewis_signaling", "trade_comm")
PARTNERSHIPS = ("bridge", "euchre", "python_team_dominoes", "spades", "tiny_bridge_4p")


class OpenSpielEnv(BatchEnv):
    """Players who would move at once take turns, and do not see each other's move."""

    def __init__(self, copies: int, *, id: str, kwargs: dict[str, Any] | None = None) -> None:
        self.copies, (self._game, self.kind) = copies, _load(id, kwargs or {})
        game, (self._observe, size) = self._game, _tensor_of(self._game, id)
        players, self._sizes = game.num_players(), (size, game.num_distinct_actions())
        observed = spaces.Box(-np.inf, np.inf, (size,), np.float32)
        agents = [f"player_{player}" for player in range(players)]
        self.spec = EnvSpec(agents, [observed] * players, [spaces.Discrete(self._sizes[1])] * players, turn_based=True)
        name, utility = self.kind.short_name, self.kind.utility.name
        self.shared_reward = utility == "IDENTICAL" or name in (*SIGNALLING, *PARTNERSHIPS)
        if name in PARTNERSHIPS:
            self.opposing_sides = {"north_south": [0, 2], "east_west": [1, 3]}
        else:
            self.opposing_sides = utility in ("ZERO_SUM", "CONSTANT_SUM") or name in CONTESTS

    def reset(self, seeds: Sequence[int]) -> Step:
        self._seeds, self._chance = seeds, [random.Random(int(seed)) for seed in seeds]
        self._states = [self._new_game(chance) for chance in self._chance]
        self._paid = np.zeros((self.copies, len(self.spec.agents)))  # [E, N] so far in each game
        return self._opening(self._states)

    def step(self, actions: Actions) -> Step:
        returns, over = [], []
        for copy, (state, moves) in enumerate(zip(self._states, actions[0].tolist(), strict=True)):
            if (move := moves[state.current_player()]) not in state.legal_actions():  # OpenSpiel may crash on one
                raise ValueError(f"Move {move} is not among the legal ones, {state.legal_actions()}.")
            state.apply_action(move)
            _let_chance_move(state, self._chance[copy])
            returns.append(state.returns())
            over.append(state.is_terminal())
            if over[-1]:
                self._states[copy] = self._new_game(self._chance[copy])
        step, ended = self._opening(self._states), np.array(over)
        step.reward, step.episode_end, step.last = np.array(returns) - self._paid, ended, step.sight
        step.first = step.terminated = step.alive & ended[:, None]
        self._paid = np.where(step.terminated, 0.0, returns)
        return step

    def baseline(self, name: str) -> Controller:
        if name != "lookahead":
            raise Refusal(f"env=openspiel has no baseline {name!r}. {suggest(name, ['lookahead', 'random'])}")
        if self._game.get_type().information.name != "PERFECT_INFORMATION":
            raise Refusal("The baseline lookahead would see what this game hides. Use random, or a run.")
        dice: list[random.Random] = []

        def control(step: Step) -> Actions:
            dice[:] = dice or [random.Random(f"lookahead {seed}") for seed in self._seeds]
            moves = np.array([die.choice(_safest_moves(state)) for die, state in zip(dice, self._states, strict=True)])
            return [moves[:, None].repeat(len(self.spec.agents), 1)]

        return control

    def exploitability(self, policy: Callable[[Step], Sequence[NDArray[Any]]]) -> float | None:
        import pyspiel

        if not (situations := _information_states(self._game)):
            return None
        (chances,) = policy(self._opening(list(situations.values())))  # [situations, N, actions]
        table = {}
        for (name, state), by_player in zip(situations.items(), chances.astype(np.float64), strict=True):
            own = by_player[state.current_player(), legal := state.legal_actions()]
            table[name] = list(zip(legal, own / own.sum(), strict=True))
        return float(pyspiel.nash_conv(self._game, table) / self._game.num_players())

    def _new_game(self, chance: random.Random) -> State:
        while (state := _let_chance_move(self._game.new_initial_state(), chance)).is_terminal():
            pass  # chance alone has ended it, as a blackjack can
        return state

    def _opening(self, states: Sequence[State]) -> Step:
        """Only the player whose turn it is observes anything."""
        shape, rows = (len(states), len(self.spec.agents)), np.arange(len(states))
        obs, mask = np.zeros((*shape, self._sizes[0]), np.float32), np.zeros((*shape, self._sizes[1]), bool)
        movers = [state.current_player() for state in states]
        obs[rows, movers] = [getattr(state, self._observe)() for state in states]
        mask[rows, movers] = [state.legal_actions_mask() for state in states]
        return Step.opening(Sight([obs], [mask]), np.ones(shape, bool), acting=np.asarray(mask.any(-1)))


def _load(name: str, parameters: dict[str, Any]) -> tuple[Any, Any]:
    """The game in turns, and OpenSpiel's description of the original."""
    if not find_spec("pyspiel"):
        raise Refusal("env=openspiel needs OpenSpiel. Run `pip install open-spiel`.")
    import pyspiel

    if (short := name.partition("(")[0]) not in pyspiel.registered_names():
        for package in PYTHON_GAMES:  # they register themselves, which takes a while
            import_module(package)
    known = {kind.short_name: kind for kind in pyspiel.registered_games()}
    if "pokerkit" in short and not find_spec("pokerkit"):
        raise Refusal(f"env.id={name} needs PokerKit. Run `pip install pokerkit`.")
    if short not in known:
        raise Refusal(f"env.id={name} is no game of OpenSpiel's. {suggest(name, known)}")
    if short == "chat_game":  # without one, its first state crashes the process
        raise Refusal("env.id=chat_game is played in text, by a language model. Choose another game.")
    if known[short].dynamics.name == "MEAN_FIELD":
        raise Refusal(f"env.id={name} is a mean-field game, which has a crowd in place of players. Choose another.")
    try:
        game = pyspiel.load_game(name, parameters) if parameters else pyspiel.load_game(name)
    except (pyspiel.SpielError, TypeError, IndexError, ValueError) as error:
        is_bare = name == short and not parameters
        cause = "without parameters" if is_bare else f"with env.kwargs={parameters}: {str(error).strip().rstrip('.')}"
        taken = ", ".join(known[short].parameter_specification) or "none"
        raise Refusal(f"OpenSpiel cannot make {name} {cause}. It takes these, as +env.kwargs.NAME: {taken}.") from None
    kind = game.get_type()
    if kind.chance_mode.name == "SAMPLED_STOCHASTIC":
        raise Refusal(f"env.id={name} draws its own random numbers, so episodes cannot be seeded. Choose another game.")
    return pyspiel.convert_to_turn_based(game) if kind.dynamics.name == "SIMULTANEOUS" else game, kind


def _tensor_of(game: Any, name: str) -> tuple[str, int]:
    """The method that gives a state's observation, and its size.

    An information state remembers all that its player has seen, so a policy needs no memory.
    """
    import pyspiel

    for method in ("information_state_tensor", "observation_tensor"):
        if getattr(game.get_type(), f"provides_{method}"):
            with suppress(pyspiel.SpielError):  # crossword declares a tensor that it does not have
                return method, getattr(game, f"{method}_size")()
    raise Refusal(f"env.id={name} gives its observations only as text. Choose a game that has tensors.")


def _let_chance_move(state: State, chance: random.Random) -> State:
    while state.is_chance_node():
        outcomes, chances = zip(*state.chance_outcomes(), strict=True)
        state.apply_action(chance.choices(outcomes, chances)[0])
    return state


def _safest_moves(state: State) -> list[int]:
    """Those that win at once; or else those after which nobody else can; or else all."""
    player, children = state.current_player(), {move: state.child(move) for move in state.legal_actions()}

    def outcome(after: State) -> float:
        return after.player_return(player) if after.is_terminal() else 0.0

    def at_worst(after: State) -> float:
        if after.is_terminal() or after.is_chance_node() or after.current_player() == player:
            return outcome(after)
        return min(outcome(after.child(reply)) for reply in after.legal_actions())

    values = {move: at_worst(child) for move, child in children.items()}
    best = max(values.values())
    return [move for move, value in values.items() if value == best]


def _information_states(game: Any) -> dict[str, State]:
    """One state for each; none if the game is too large, or has no names for them."""
    if game.max_game_length() > MOST_MOVES or not game.get_type().provides_information_state_string:
        return {}
    found: dict[str, State] = {}
    waiting = [game.new_initial_state()]
    for _ in range(MOST_HISTORIES):
        if not waiting:
            return found
        state = waiting.pop()
        if state.is_player_node():
            found[state.information_state_string()] = state
        waiting += [state.child(move) for move in state.legal_actions()]
    return {}
