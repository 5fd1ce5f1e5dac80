# What OGPO changes for a flow policy, in these suites or from logs alone. Each later part adds to `always`, where
# it applies. docs/methods/ogpo.md gives the reasons.
suites: [franka, so101, scene, aloha, metaworld]
camera_suites: [franka, so101, scene, aloha]
parts:
  always:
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
  with up to 20 scripted demonstrations and no cameras:
    bc: {steps: 1000, batch_size: 128, learning_rate: 2.0e-3}
  on a built-in task with its usual observations, and delta actions:
    bc: {pose_noise: 2}
    policy: {resolution: 0.005}
  with offsets and no cameras:
    bc: {steps: 3000}
    policy: {resolution: 0.005}
    algo: {pg_weight: 0.8}
    eval: {every: 20_000}
  with offsets, delta actions and no cameras:
    bc: {pose_noise: 2}
  with a time limit above 250:
    algo: {return_chunks: 32, pg_weight: 0.3}
    eval: {every: 50_000}
  with a time limit above 250, offsets, delta actions and no cameras:
    bc: {pose_noise: 1}
  with cameras:
    bc: {steps: 2000}
    algo: {steps_per_update: 5, pg_weight: 3, pg_by_failure: true, demo_starts: 0}
    eval: {every: 20_000}
  with cameras, on an arm:
    algo: {pg_weight: 1, pg_by_evidence: true, sigma: 0.15}
  with a person who takes over:
    algo: {pg_weight: 0.7}
  with a wrist camera and delta actions:
    bc: {pose_noise: 3}
  with a learned reward:
    algo: {demo_starts: 0}
  with a learned reward that can end an episode early:
    algo: {gamma: 0.997, pg_by_failure: true}
