"""Makes a checkpoint, or a run's best, the policy that ships with Convoy: python benchmarks/ship_policy.py FOLDER"""

import shutil
import sys
from pathlib import Path

import yaml

import convoy
from convoy.runs.checkpoints import checkpoint_in

SHIPPED = Path(convoy.__file__).parent / "traffic/shipped/any_city"


def main(folder):
    checkpoint = checkpoint_in(folder, "FOLDER").folder
    shutil.rmtree(SHIPPED / "checkpoints", ignore_errors=True)
    shutil.copytree(checkpoint, SHIPPED / "checkpoints" / checkpoint.name, ignore=shutil.ignore_patterns("learner*"))
    config = yaml.safe_load((checkpoint.parents[1] / "config.yaml").read_bytes())
    config |= {"run_dir": None, "init_from": None, "force": False}  # folders of the machine that trained it
    (SHIPPED / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    print(f"Now bring {SHIPPED / 'README.md'} up to date, with the figures of benchmarks/any_city.py.")


if __name__ == "__main__":
    main(Path(*sys.argv[1:] or sys.exit(__doc__)))
