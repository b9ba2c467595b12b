"""Trains each competitive game with the settings that grouping=competitive brings, and prints how strong the result is.

Exits with 1 if a run misses its goal.
"""

import argparse
import json
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pyspiel
from scipy.stats import spearmanr

import convoy
from convoy import cli

# Rock's win over scissors pays double, which makes the equilibrium 1/4, 1/2, 1/4.
UNEVEN = 'NFG 1 R "" { "a" "b" } { 3 3 }\n0 0 1 -1 -2 2 -1 1 0 0 1 -1 2 -2 -1 1 0 0\n'
EQUILIBRIUM = np.array([0.25, 0.5, 0.25])


def exploitability(goal):
    return lambda run, summary: (f"exploitability {(it := summary['eval']['exploitability']):.3f}", it <= goal)


def mixes_evenly(run, summary):
    policy = convoy.load(run)
    env, chances = policy.make_env(), []
    env.reset()
    for agent in policy.agents:
        obs, *_, info = env.last()
        chances.append(policy.probabilities({agent: obs}, {agent: info})[agent])
        env.step(0)
    return f"chances {np.round(chances, 3).tolist()}", abs(chances - EQUILIBRIUM).max() <= 0.05


def never_loses(run, summary):
    policy, game = convoy.load(run, greedy=True), pyspiel.load_game("tic_tac_toe")

    @cache
    def worst(seat, moves):
        """The return of the policy in this seat, against the replies that are worst for it."""
        state = game.new_initial_state()
        for move in moves:
            state.apply_action(move)
        if state.is_terminal():
            return state.returns()[seat]
        if state.current_player() != seat:
            return min(worst(seat, (*moves, move)) for move in state.legal_actions())
        agent, info = f"player_{seat}", {"action_mask": np.array(state.legal_actions_mask())}
        return worst(
            seat, (*moves, int(policy.act({agent: np.array(state.observation_tensor())}, {agent: info})[agent]))
        )

    results = [worst(seat, ()) for seat in (0, 1)]
    return f"against a best response {results}", min(results) >= 0


def beats_both(run, summary):
    wins = [summary["eval"]["versus"][name]["win"] for name in ("random", "lookahead")]
    cli.main(["mode=tournament", f"runs={run}", "eval.episodes=50"])
    players = [it for it in json.loads((run / "tournament.json").read_bytes())["players"] if it["run"]]
    order = spearmanr([it["env_steps"] for it in players], [it["rating"] for it in players]).statistic
    ends = f"{players[0]['rating']:.0f} to {players[-1]['rating']:.0f}"
    line = (
        f"wins {wins[0]:.3f} against random, {wins[1]:.3f} against lookahead; ratings {ends}, in order by {order:.2f}"
    )
    return line, wins[0] >= 0.95 and wins[1] >= 0.7 and order > 0.8


def both_sides_gain(run, summary):
    """The oldest kept checkpoint and the best one each play random play and the best one, on the same seeds."""
    early, best, results = min(run.glob("checkpoints/0*")), run / "checkpoints" / summary["checkpoint"], []
    for checkpoint in (early, best):
        keys = [f"eval.checkpoint={checkpoint}", f"eval.opponents=[random,{best}]", "eval.name=sides"]
        cli.main(["mode=eval", f"run_dir={run}", *keys, "env.baselines=[]"])
        versus = json.loads((run / "evals/sides/summary.json").read_bytes())["eval"]["versus"]
        results.append([[side["return"] for side in opponent["sides"].values()] for opponent in versus.values()])
    line = f"returns by checkpoint, opponent and side: {np.round(results, 1).tolist()}"
    return line, np.less(*np.mean(results, 1)).all()


GAMES = {
    "kuhn": ("env.id=kuhn_poker", exploitability(0.03)),
    "leduc": ("env.id=leduc_poker stop.env_steps=10_000_000", exploitability(0.4)),
    "rps": ("env.id=nfg_game +env.kwargs.filename={uneven}", mixes_evenly),
    "tictactoe": ("env.id=tic_tac_toe", never_loses),
    "connect_four": (
        "env.id=connect_four env.baselines=[random,lookahead] stop.env_steps=null stop.seconds=1200 "
        "checkpoint.keep_every=1_000_000 eval.every_env_steps=1_000_000",
        beats_both,
    ),
    "tag": (
        "env=pettingzoo env.id=mpe/simple_tag_v4 stop.env_steps=500_000 checkpoint.keep_every=50_000 eval.episodes=300",
        both_sides_gain,
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", choices=GAMES, default=list(GAMES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--runs", type=Path, help="a folder in which to keep the runs")
    parser.add_argument("--overrides", nargs="*", default=[])
    options, all_met = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as scratch:
        (uneven := Path(options.runs or scratch, "uneven.nfg")).write_text(UNEVEN)
        for name in options.games:
            keys, judge = GAMES[name]
            for seed in options.seeds:
                run = uneven.parent / f"{name}-{seed}"
                usual = [
                    "env=openspiel",
                    "grouping=competitive",
                    "wandb.mode=disabled",
                    f"seed={seed}",
                    f"run_dir={run}",
                ]
                summary = convoy.train(convoy.compose(*usual, *keys.format(uneven=uneven).split(), *options.overrides))
                line, met = judge(run, summary)
                all_met &= met
                took = f"{summary['env_steps']:,} env steps in {summary['seconds']:.0f} s"
                print(f"{name} seed {seed}: {line} ({'met' if met else 'MISSED'}); {took}", flush=True)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
