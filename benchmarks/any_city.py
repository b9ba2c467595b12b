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
from pathlib import Path

import numpy as np
import torch

import convoy
from convoy.adapters.random_actions import random_controller
from convoy.config.schema import validate
from convoy.planning.plan import env_factory_of
from convoy.seeds import Stream, episode_seeds
from convoy_envs.sumo import generate
from convoy_envs.sumo.generated.demand import LOADS
from convoy_envs.sumo.measures.trips import Occupancy, Trips
from convoy_envs.sumo.scenario.files import read_xml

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
DETECTORS = ("env.observation=detectors", "env.detector_faults=0.1")
SEEING = ("movements", "movement_quantities", "priority")  # the keys that a policy brings with it
GRIDLOCK = 300  # seconds for which a vehicle in the network has stood when the hour ends


@cache
def env_factory(*overrides):
    return env_factory_of(validate(convoy.compose("env=sumo", "env.episode_seconds=null", *overrides)))


def play(who, network, seed, overrides=(), signals=(1, 9), loads=LOADS):
    """One hour under a baseline or a run's policy: its metrics, whether it ends locked, and where the time went."""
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
            simulation, occupancy = env._simulation, Occupancy()
            step, started, choosing = env.reset([seed]), time.perf_counter(), 0.0
            while not step.episode_end[0]:
                before = time.perf_counter()
                actions = control(step)
                choosing += time.perf_counter() - before
                occupancy.sample(simulation.sumo)
                if simulation.time + 10 >= env._current_episode()._end:
                    vehicle, classes = simulation.sumo.vehicle, simulation.vehicle_classes()
                    stood = max(map(vehicle.getWaitingTime, vehicle.getIDList()), default=0)
                step = env.step(actions)
            seconds = time.perf_counter() - started
            arrivals = [float(trip.get("arrival")) for trip in read_xml(simulation.trip_file).iter("tripinfo")]
            late = sum(arrival >= simulation.time - 600 for arrival in arrivals)
            trips = Trips(simulation.trip_file, simulation.time, -np.inf, classes, occupancy)
    own = {"locked": stood >= GRIDLOCK, "late": late, "choosing": choosing, "all": seconds}
    return step.metrics[0] | {"person_delay": trips.means()["person_delay"]} | own


def remembered(folder, who, network, seed, overrides=()):
    """Baselines do not depend on the policy, so their results can be kept."""
    if who not in BASELINES or folder is None:
        return play(who, network, seed, overrides)
    if not (file := folder / f"{network}-{seed}-{who}{''.join(overrides)}.json").exists():
        file.write_text(json.dumps(play(who, network, seed, overrides)))
    return json.loads(file.read_text())


def on_maps(results, policy, baselines, maps, seeds, overrides):
    def delay(who, name, *keys):
        return np.mean([it["delay"] for it in results([(who, name, seed, (*overrides, *keys)) for seed in seeds])])

    ratios = []
    for name in maps:
        theirs = {who: delay(who, name) for who in baselines}
        ours, detected, best = delay(policy, name), delay(policy, name, *DETECTORS), min(theirs, key=theirs.get)
        ratios.append(ours / theirs[best])
        print(
            f"{name}: {ours:.1f} s; {best} {theirs[best]:.1f} s; ratio {ratios[-1]:.2f}. "
            f"From detectors {detected:.1f} s; actuated {theirs['actuated']:.1f} s",
            flush=True,
        )
    print(f"Geometric mean of the ratios: {geometric_mean(ratios):.3f}")


def on_towns(results, policy, baselines, seeds, overrides):
    by_who = {who: results([(who, "generated", seed, overrides) for seed in seeds]) for who in (*baselines, policy)}
    delay, locked = (np.array([[it[key] for it in row] for row in by_who.values()]) for key in ("delay", "locked"))
    ratios = delay[-1] / delay[:-1].min(0)
    for seed, ours, ratio, best in zip(seeds, delay[-1], ratios, delay[:-1].argmin(0), strict=True):
        print(f"town {seed}: {ours:.1f} s; ratio {ratio:.2f} to {baselines[best]}")
    print(f"Better than the best baseline on {(ratios < 1).sum()} of {len(seeds)}; mean {geometric_mean(ratios):.3f}")
    print(f"Locked where a baseline is not: {(locked[-1] & ~locked[:-1].all(0)).sum()}; all: {locked.sum(1).tolist()}")


def geometric_mean(ratios):
    return np.exp(np.log(ratios).mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", default="shipped://any_city", help="a run's or a checkpoint's folder")
    parser.add_argument("--maps", nargs="*", default=MAPS)
    parser.add_argument("--towns", type=int, default=30, help="how many generated ones")
    parser.add_argument("--large", type=int, default=400, help="signals of a town on which the policy is timed, or 0")
    parser.add_argument("--seed", type=int, default=0, help="of the run whose final evaluation's seeds are played")
    parser.add_argument("--overrides", nargs="*", default=[], help="such as env.keep_order=true")
    parser.add_argument("--against", nargs="+", choices=BASELINES, default=BASELINES, help="with actuated")
    parser.add_argument("--baselines", type=Path, help="a folder that keeps the baselines' results")
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    seeds, overrides = partial(episode_seeds, options.seed, Stream.FINAL_EPISODES), tuple(options.overrides)
    if options.baselines:
        options.baselines.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(options.processes) as pool:

        def results(episodes):
            return list(pool.map(partial(remembered, options.baselines), *zip(*episodes, strict=True)))

        if options.maps:
            on_maps(results, options.policy, options.against, options.maps, seeds(3), overrides)
        if options.towns:
            on_towns(results, options.policy, options.against, seeds(options.towns), overrides)
    if options.large:
        took = play(options.policy, "generated", seeds(1)[0], overrides, options.large)
        print(f"{options.large} signals: choosing took {took['choosing']:.1f} s of {took['all']:.1f} s")


if __name__ == "__main__":
    main()
