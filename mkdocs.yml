site_name: Convoy
site_dir: build/site
theme: {name: readthedocs, highlightjs: false}
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}

nav:
  - Tutorial: index.md
  - How to:
      - Add your environment: environments.md
      - When a run does not learn: diagnosis.md
      - Control your town's signals: signals.md
      - Make a timing plan: plans.md
      - Train for a competitive game: competitive.md
      - Curricula and callbacks: curricula.md
      - Record episodes, and learn from logs: logs.md
      - Extend Convoy: extending.md
      - Use RLlib's own algorithms: rllib.md
      - Evaluate, load and export: evaluation.md
      - Sweep and search: sweeps.md
      - Compare runs: reports.md
      - Reproduce published results: reproduce.md
      - Log to W&B: wandb.md
      - Make it faster: speed.md
      - Use GPUs and clusters: clusters.md
  - Reference:
      - Glossary: glossary.md
      - Configuration: configuration.md
      - Algorithms: algorithms.md
      - Runs: runs.md
      - SUMO: envs/sumo.md
      - Drone: envs/drone.md
      - Foraging and the warehouse: envs/grids.md
      - Small environments: envs/small.md
      - API: api.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
