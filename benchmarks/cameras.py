"""Run the benchmarks of learning from cameras that have no record yet, and print their table.

    python benchmarks/cameras.py camera-peg camera-pick-place taught-peg --jobs 2
    python benchmarks/cameras.py camera-peg-cnn camera-peg-frozen camera-peg-privileged --seeds 0
    python benchmarks/cameras.py camera-pusht taught-pusht --seeds 0 --data ~/data
    python benchmarks/cameras.py clone-patch_cnn clone-cnn clone-resnet18 clone-unet clone-transformer

`--data` is a folder with pusht_human/. The `clone-` experiments compare encoders and backbones.
"""

from pathlib import Path

import learning
import records

CAMERAS = "task.cameras=[scene,wrist]"
BLIND_CRITIC = "algo.privileged=false"  # so that nothing is given an object's pose
PEG = f"{CAMERAS} {BLIND_CRITIC} steps=50_000"
CLONE = f"{CAMERAS} steps=0"
EXPERIMENTS = {
    "camera-peg": PEG,
    "camera-peg-cnn": f"{PEG} policy.encoder=cnn",
    "camera-peg-frozen": f"{PEG} encoder.learns=false",
    "camera-peg-privileged": f"{CAMERAS} steps=50_000",
    "camera-pick-place": f"task=so101/pick_place {CAMERAS} {BLIND_CRITIC} demos.episodes=20 steps=100_000",
    "taught-peg": f"{CAMERAS} algo=distill task.appearance=1",
    "camera-pusht": f"{learning.PUSH_T} task.cameras=[scene] task.image_size=96 {BLIND_CRITIC} "
    "policy.relative_to=robot_state demos.keys.scene=img policy.history=1 policy.features=64 "
    "bc.image_batch=64 bc.shift=0.03 bc.jitter=0 encoder.steps_per_update=16 eval.every=100_000",
    "taught-pusht": "task=pusht task.cameras=[scene] task.image_size=96 algo=distill "
    "algo.teacher={out}/pusht/{seed} policy.encoder=patch_cnn policy.relative_to=robot_state "
    "policy.history=1 policy.horizon=8 policy.features=64 bc.steps=100 bc.image_batch=64 "
    "bc.shift=0.02 bc.jitter=0 algo.steps_per_update=12 encoder.memory=1.5 steps=320_000 "
    "eval.every=160_000 checkpoint.every=80_000",
    **{
        f"clone-{encoder}": f"{CLONE} policy.encoder={encoder}"
        for encoder in ("patch_cnn", "cnn", "resnet18", "resnet50")
    },
    **{f"clone-{backbone}": f"{CLONE} policy.backbone={backbone}" for backbone in ("unet", "transformer")},
}

if __name__ == "__main__":
    args = records.parser(__doc__, EXPERIMENTS).parse_args()

    def prepare(name: str, seed: int, out: Path) -> None:
        """Train `taught-pusht`'s teacher, which is learning.py's `pusht`, unless its run is there."""
        if name == "taught-pusht":
            settings = [word.format(data=args.data.absolute()) for word in learning.PUSH_T.split()]
            records.train([*settings, f"seed={seed}", "stop.success=null"], out / "pusht" / str(seed))

    found = records.measure(EXPERIMENTS, args, prepare)
    print(records.table(found), end="\n\n")
    for name, record in found:
        print(f"{name}, seed {record['summary']['seed']}: {record['cpu_seconds'] / 60:.1f} CPU minutes")
