"""Runs EPyMARL from a checkout, and writes nothing there: epymarl_main.py CHECKOUT FOLDER ARGUMENT...

Its results go to FOLDER/results/sacred.
"""

import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

if __name__ == "__main__":
    checkout, folder = (Path(word).absolute() for word in sys.argv[1:3])
    folder.mkdir(parents=True, exist_ok=True)
    source = folder / "src"  # it keeps its results beside this folder, and does not follow the link
    source.unlink(missing_ok=True)
    source.symlink_to(checkout / "src")
    os.chdir(folder)
    sys.dont_write_bytecode = True
    sys.modules["envs.smaclite_wrapper"] = SimpleNamespace(SMACliteWrapper=None)  # its simulator is not on PyPI
    sys.path[0], sys.argv[:3] = str(source), [str(source / "main.py")]
    runpy.run_path(sys.argv[0], run_name="__main__")
