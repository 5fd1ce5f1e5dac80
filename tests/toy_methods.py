"""Settings with which each method learns the point task in seconds, from a poor clone."""

COMMON = "algo.gamma=0.9 num_envs=4 report.video=false eval.episodes=40 eval.validation_episodes=20"
CRITIC = "algo.critic.width=32 algo.critic_learning_rate=3e-3"
OFF = f"{CRITIC} algo.critic.members=3 algo.critic_batch=64 algo.return_chunks=1 algo.steps_per_update=6"
OFF += " algo.warmup_steps=400 algo.warmup_updates=150 algo.actor_learning_rate=2e-3 steps=2000"
ON = f"{CRITIC} algo.rollout_steps=400 algo.warmup_steps=400 algo.batch_size=40 steps=4000"
HEAD = "algo.widths=[32,32]"
SB3 = f"{HEAD} algo.learning_rate=3e-3 algo.batch_size=64 task.kwargs.reward_scale=10"
METHODS = {
    "resip": f"{ON} {HEAD} algo.scale=0.5 algo.actor_learning_rate=3e-3",
    "dppo": f"{ON} algo.actor_learning_rate=3e-3 algo.first_clip=0.1 algo.clip=0.1 algo.epochs=10",
    "residual": f"{OFF} {HEAD} algo.scale=0.5",
    "expo": f"{OFF} {HEAD} algo.best_of=2 algo.scale=0.3 algo.bc_batch=32",
    "dsrl": f"{OFF} {HEAD} algo.entropy=-0.5 algo.critic_tau=0.2",
    "calql": f"{OFF} algo.states=32 algo.bc_batch=32 algo.actor_tau=0.2 algo.conservatism=0.1",
    "rlpd": f"{OFF} {HEAD}",
    "iql": f"{CRITIC} algo.critic_batch=64 algo.bc_batch=64 algo.actor_learning_rate=3e-3"
    " algo.offline_updates=400",
    "sb3_sac": f"{SB3} algo.steps_per_update=4 algo.critic_tau=0.05 steps=1600",
    "sb3_td3": f"{SB3} algo.steps_per_update=4 algo.noise=0.3 steps=1600",
    "sb3_ppo": f"{SB3} algo.rollout_steps=400 algo.epochs=5 steps=3000",
}
