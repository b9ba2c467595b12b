site_name: Convoy
site_dir: build/site
theme: {name: readthedocs, highlightjs: false}
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src, envs]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
            docstring_style: null

nav:
  - Tutorial: index.md
  - How to:
      - Add your environment: environments.md
      - Control your town's signals: signals.md
      - Use one signal policy anywhere: any-city.md
      - Train for a competitive game: competitive.md
      - Wrap an environment: wrappers.md
      - Curricula and callbacks: curricula.md
      - Replace a network or a loss: extending.md
      - Write an algorithm: new-algorithm.md
      - Use RLlib's own algorithms: rllib.md
      - Evaluate and load: evaluation.md
      - Sweep and search: sweeps.md
      - Compare runs: reports.md
      - Export to ONNX: export.md
      - Log to W&B: wandb.md
      - Make it faster: speed.md
      - Use GPUs and Ray clusters: clusters.md
      - Run on SLURM: slurm.md
      - Run on Kubernetes: kubernetes.md
  - Reference:
      - Glossary: glossary.md
      - Configuration: configuration.md
      - Algorithms: algorithms.md
      - Runs: runs.md
      - SUMO: envs/sumo.md
      - Drone: envs/drone.md
      - Switch: envs/switch.md
      - CartPole: envs/cartpole.md
      - Two-step game: envs/two_step.md
      - API: api.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
