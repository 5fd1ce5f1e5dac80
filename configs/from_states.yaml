# What OGPO changes for a flow policy that learns from object poses, in these suites or from logs alone.
# docs/methods/ogpo.md gives the reasons.
suites: [franka, so101, scene, aloha, metaworld]
settings:
  policy: {denoising_steps: 2, width: 128}
  eval: {every: 10_000}
  algo:
    dynamics: true
    critic: {members: 3, width: 64}
    critic_learning_rate: 1.0e-3
    return_chunks: 4
    warmup_steps: 3000
    warmup_updates: 500
    advantage: mean
    pg_weight: 2
    pg_by_evidence: false
    demo_starts: 0.5
# And where it records up to this many demonstrations itself. Cloning them for longer learns their noise.
few_demos: 20
cloning: {steps: 1000, batch_size: 128, learning_rate: 2.0e-3}
