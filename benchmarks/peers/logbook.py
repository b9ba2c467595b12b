"""A peer's iterations, written as Convoy writes its own. It imports nothing that BenchMARL's environment lacks."""

import json
import time
from pathlib import Path


class Logbook:
    """Its clock starts when it is made. Without a `folder`, it only keeps the rows."""

    def __init__(self, folder):
        self.folder, self.rows = folder, []
        if folder:
            Path(folder).mkdir(parents=True)
        self._started = time.perf_counter()

    def write(self, env_steps, mean_return=None):
        """`env_steps` are those of this iteration, and a return is the sum over the agents."""
        row = {
            "iteration": len(self.rows) + 1,
            "env_steps": env_steps + (self.rows[-1]["env_steps"] if self.rows else 0),
            "seconds": time.perf_counter() - self._started,
            "train/return": mean_return,
        }
        self.rows.append(row)
        if self.folder:
            with Path(self.folder, "metrics.jsonl").open("a") as file:
                print(json.dumps(row), file=file)
