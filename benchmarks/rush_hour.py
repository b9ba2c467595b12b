"""Plays the shipped signal policy on networks that are over capacity. Exits with 1 if one locks up."""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

from any_city import play
from convoy.seeds import Stream, episode_seeds
from measure import print_head, print_row

EXAMPLE = Path(__file__).parents[1] / "examples/saturated_grid.py"
OVER_CAPACITY = (1.1, 1.6)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policy", default="shipped://any_city", help="a run's or a checkpoint's folder")
    parser.add_argument(
        "--against", nargs="*", default=["actuated", "gated_max_pressure"], help="at the grid's own demand"
    )
    parser.add_argument("--towns", type=int, default=20, help="how many generated ones")
    parser.add_argument("--seed", type=int, default=0, help="of the run whose final evaluation's seeds are played")
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    seeds, locked = partial(episode_seeds, options.seed, Stream.FINAL_EPISODES), 0
    with ProcessPoolExecutor(options.processes) as pool, tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, EXAMPLE, scratch], check=True)
        print_head("Controller", "Demand", "Delay, s", "Arrived", "In the last ten minutes", "Locked up")
        for who, scale in [*((options.policy, it) for it in (0.7, 1, 1.3)), *((it, 1) for it in options.against)]:
            on_the_grid = partial(play, who, Path(scratch, "grid.sumocfg"), overrides=(f"env.demand_scale={scale}",))
            hours = list(pool.map(on_the_grid, seeds(3)))
            metrics = (", ".join(f"{hour[key]:.0f}" for hour in hours) for key in ("delay", "throughput", "late"))
            print_row(who, scale, *metrics, stuck := sum(hour["locked"] for hour in hours))
            locked += stuck * (who == options.policy)
        towns = seeds(options.towns)
        hours = list(pool.map(partial(play, options.policy, "generated", loads=OVER_CAPACITY), towns))
    if hours:
        stuck = [seed for seed, hour in zip(towns, hours, strict=True) if hour["locked"]]
        delay, fallback = (fmean(hour[key] for hour in hours) for key in ("delay", "fallback"))
        print(f"\n{len(towns)} towns: delay {delay:.0f} s, {fallback:.1%} on their own programs. Locked up: {stuck}")
        locked += len(stuck)
    return int(locked > 0)


if __name__ == "__main__":
    sys.exit(main())
