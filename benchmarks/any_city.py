"""Scores a signal policy on networks that it was not trained on, by its delay over the best baseline's.

It plays the episodes of `mode=eval` without their survey, which takes most of the time and does not change the delay.
"""

import argparse
import json
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import cache, partial
from itertools import cycle, repeat
from pathlib import Path

import numpy as np
import torch

import convoy
from convoy.adapters.random_actions import random_controller
from convoy.config.schema import validate
from convoy.planning.plan import env_factory_of
from convoy.seeds import Stream, episode_seeds
from convoy_envs.sumo import generate
from convoy_envs.sumo.control.baseline_rules import RULES
from convoy_envs.sumo.generated.demand import LOADS
from convoy_envs.sumo.scenario.files import read_xml
from measure import print_head, print_row

MAPS = ("4x4", "grid4x4", "cologne1", "cologne8", "ingolstadt1", "ingolstadt7")
BASELINES = (
    "fixed",
    "webster",
    "actuated",
    "random",
    "greedy",
    "max_pressure",
    "max_pressure_queues",
    "gated_max_pressure",
)
USUAL = tuple(it for it in BASELINES if it != "random")
DETECTORS = ("env.observation=detectors", "env.detector_faults=0.1")
SEEING = ("movements", "movement_quantities", "priority", "decision_seconds")  # the keys that a policy brings with it
SHORT = "env.decision_seconds=short"
BELOW_CAPACITY = (LOADS[0], 1.0)
TOWN_LOADS = (BELOW_CAPACITY, BELOW_CAPACITY, (1.0, LOADS[1]))
GRIDLOCK = 300  # seconds for which a vehicle in the network has stood when the hour ends


@cache
def env_factory(*overrides):
    return env_factory_of(validate(convoy.compose("env=sumo", "env.episode_seconds=null", *overrides)))


def play(who, network, seed, overrides=(), loads=LOADS, signals=(1, 9)):
    """One episode under a baseline or a run's policy: its metrics, whether it ends locked, and where the time went."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        network = generate(scratch, seed, signals, loads=loads) if network == "generated" else network
        key = "sumocfg" if isinstance(network, Path) else "map"
        overrides = (f"env.{key}='{network}'", "env.lockup_seconds=null", *overrides)
        policy = None if who in BASELINES else convoy.load(who)
        own = [f"env.{key}={json.dumps(policy.env[key])}" for key in SEEING] if policy else []
        with closing(env_factory("env.reward=queue", *own, *overrides).batch(1)) as env:
            if policy:
                policy.saved.move_to(env.spec)
                control = policy.saved.controller(1, greedy=True)
            else:
                control = random_controller(env.spec, [seed]) if who == "random" else env.baseline(who)
            simulation = env._simulation
            step, started, choosing = env.reset([seed]), time.perf_counter(), 0.0
            while not step.episode_end[0]:
                before = time.perf_counter()
                actions = control(step)
                choosing += time.perf_counter() - before
                if simulation.time + 10 >= env._current_episode()._end:
                    vehicle = simulation.sumo.vehicle
                    stood = max(map(vehicle.getWaitingTime, vehicle.getIDList()), default=0)
                step = env.step(actions)
            seconds = time.perf_counter() - started
            arrivals = [float(trip.get("arrival")) for trip in read_xml(simulation.trip_file).iter("tripinfo")]
            late = sum(arrival >= simulation.time - 600 for arrival in arrivals)
    return step.metrics[0] | {"locked": stood >= GRIDLOCK, "late": late, "choosing": choosing, "all": seconds}


def remembered(folder, who, network, seed, overrides, loads):
    """Baselines do not depend on the policy, so their results can be kept."""
    if who not in BASELINES or folder is None:
        return play(who, network, seed, overrides, loads)
    place = f"{network.parent.name}-{network.stem}" if isinstance(network, Path) else network
    if not (file := folder / f"{place}-{seed}-{who}{''.join(overrides)}{loads}.json").exists():
        file.write_text(json.dumps(play(who, network, seed, overrides, loads)))
    return json.loads(file.read_text())


class Trial:
    def __init__(self, pool, options):
        self.pool, self.options, self.policy = pool, options, options.policy
        self.controllers = [it for it in options.against if it != "webster"]  # a plan is made only for the cities

    @staticmethod
    def at_both_intervals(baselines):
        """By name, each one and its keys. Shorter decisions help a rule on some networks and hurt it on others."""
        return {it: (it, ()) for it in baselines} | {f"{it}, short": (it, (SHORT,)) for it in baselines if it in RULES}

    def episodes(self, who, network, count, *keys, loads=(LOADS,)):
        """The `loads` of generated towns take turns."""
        options, seeds = self.options, episode_seeds(self.options.seed, Stream.FINAL_EPISODES, count)
        playing = partial(remembered, options.baselines, who, network)
        return list(self.pool.map(playing, seeds, repeat((*options.overrides, *keys)), cycle(loads)))

    def means(self, who, network, *keys):
        episodes = self.episodes(who, network, self.options.episodes, *keys)
        return {key: np.mean([it[key] for it in episodes if key in it]) for key in episodes[0]}

    def on_a_city(self, sumocfg):
        baselines = self.at_both_intervals(self.options.against)
        theirs = {name: self.means(who, sumocfg, *keys) for name, (who, keys) in baselines.items()}
        best = min(theirs, key=lambda who: theirs[who]["person_delay"])
        results = {"policy": self.means(self.policy, sumocfg), "fixed": theirs["fixed"], best: theirs[best]}
        if sumocfg in self.options.with_detectors:
            results["from detectors"] = self.means(self.policy, sumocfg, DETECTORS[0])
            results["actuated"] = theirs["actuated"]
        users = [key for key in results["fixed"] if key.startswith(("delay/", "pedestrian_wait"))]
        print_head(str(sumocfg), *(keys := ["person_delay", "delay", *users, "gated", "teleports", "locked"]))
        for who, result in results.items():
            print_row(who, *(f"{result.get(key, np.nan):.2f}" for key in keys))

    def on_maps(self):
        ratios = []
        for name in self.options.maps:
            theirs = {who: self.means(who, name)["delay"] for who in self.controllers}
            ours, detected = (self.means(self.policy, name, *keys)["delay"] for keys in ((), DETECTORS))
            ratios.append(ours / theirs[best := min(theirs, key=theirs.get)])
            print(
                f"{name}: {ours:.1f} s; {best} {theirs[best]:.1f} s; ratio {ratios[-1]:.2f}. "
                f"From detectors {detected:.1f} s; actuated {theirs['actuated']:.1f} s",
                flush=True,
            )
        print(f"Geometric mean of the ratios: {geometric_mean(ratios):.3f}")

    def on_towns(self):
        players, count = self.at_both_intervals(self.controllers) | {"policy": (self.policy, ())}, self.options.towns
        names = list(players)
        by_who = [self.episodes(who, "generated", count, *keys, loads=TOWN_LOADS) for who, keys in players.values()]
        delay, locked = (np.array([[it[key] for it in row] for row in by_who]) for key in ("person_delay", "locked"))
        ratios = delay[-1] / delay[:-1].min(0)
        for number, (ours, ratio, best) in enumerate(zip(delay[-1], ratios, delay[:-1].argmin(0), strict=True)):
            print(f"town {number}: {ours:.1f} s; ratio {ratio:.2f} to {names[best]}; locked {locked[:, number] * 1}")
        print(f"Better than the best baseline on {(ratios < 1).sum()} of {count}; mean {geometric_mean(ratios):.3f}")
        print(f"Locked up: {dict(zip(names, locked.sum(1).tolist(), strict=True))}")


def geometric_mean(ratios):
    return np.exp(np.log(ratios).mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", default="shipped://any_city", help="a run's or a checkpoint's folder")
    parser.add_argument("--cities", nargs="*", type=Path, default=[], help="sumocfgs")
    parser.add_argument("--with-detectors", nargs="*", type=Path, default=[], help="those also played from their own")
    parser.add_argument("--maps", nargs="*", default=MAPS)
    parser.add_argument("--episodes", type=int, default=3, help="on each city and map")
    parser.add_argument("--towns", type=int, default=30, help="how many generated ones")
    parser.add_argument("--large", type=int, default=400, help="signals of a town on which the policy is timed, or 0")
    parser.add_argument("--seed", type=int, default=0, help="of the run whose final evaluation's seeds are played")
    parser.add_argument("--overrides", nargs="*", default=[], help="such as env.keep_order=true")
    parser.add_argument("--against", nargs="+", choices=BASELINES, default=USUAL, help="with fixed and actuated")
    parser.add_argument("--baselines", type=Path, help="a folder that keeps the baselines' results")
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    if options.baselines:
        options.baselines.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(options.processes) as pool:
        trial = Trial(pool, options)
        for sumocfg in options.cities:
            trial.on_a_city(sumocfg)
        if options.maps:
            trial.on_maps()
        if options.towns:
            trial.on_towns()
    if options.large:
        took = play(options.policy, "generated", options.seed, options.overrides, BELOW_CAPACITY, options.large)
        print(f"{options.large} signals: choosing took {took['choosing']:.1f} s of {took['all']:.1f} s")


if __name__ == "__main__":
    main()
