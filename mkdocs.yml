site_name: embodied
site_description: From a few poor demonstrations to a reliable robot policy, on a CPU
use_directory_urls: false # so that the pages also open from files
exclude_docs: hooks/

theme:
  name: material
  font: false # nothing is loaded from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [style.css]

hooks:
  - docs/hooks/repository.py
  - docs/hooks/settings.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., core, envs, policies, real_robot]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            preload_modules: [embodied_core, embodied_envs] # whose names the other packages export
            separate_signature: true
            show_root_toc_entry: false
            show_root_members_full_path: true
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.snippets:
      check_paths: true
      dedent_subsections: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Getting started:
      - Install: install.md
      - Tutorial: tutorial.md
      - From your CAD file to a policy: cad-tutorial.md
      - Examples: examples/README.md
      - The SO-101: so101.md
      - Upgrading from 0.1: upgrading.md
  - Training:
      - From Python: python.md
      - Tasks: tasks.md
      - Your own scene and robot: scenes.md
      - Several tasks, told in words: language.md
      - Your own env: own-env.md
      - Datasets: data.md
      - Policies: policies.md
      - LeRobot and openpi policies: lerobot.md
      - Cameras: pixels.md
      - Learned rewards: rewards.md
      - Evaluation: evaluation.md
      - Seeing what it does: looking.md
      - Logging: logging.md
      - Speed: speed.md
      - Ray and sweeps: scaling.md
  - On an arm:
      - Deploying: hardware.md
      - Force limits: force.md
      - Teleoperation and practice: practice.md
      - Exporting and serving: serving.md
  - Methods:
      - Choosing a method: methods.md
      - Behaviour cloning: methods/cloning.md
      - OGPO: methods/ogpo.md
      - DPPO: methods/dppo.md
      - ResiP: methods/resip.md
      - Residual TD3: methods/residual.md
      - EXPO: methods/expo.md
      - DSRL: methods/dsrl.md
      - IQL: methods/iql.md
      - Cal-QL: methods/calql.md
      - RLPD and SAC: methods/rlpd.md
      - DAgger: methods/distill.md
      - Stable-Baselines3: methods/sb3.md
  - Reference:
      - Configuration: configuration.md
      - API: api.md
      - Glossary: glossary.md
      - Arms and their tasks: arms.md
      - Benchmark suites: suites.md
      - Benchmarks: benchmarks.md
  - Developing:
      - Extending: extending.md
      - Architecture: architecture.md
      - Contributing: CONTRIBUTING.md
