"""Run the benchmarks of learning from cameras that have no record yet, and print their table.

    python benchmarks/cameras.py camera-peg camera-peg-frozen camera-pick-place taught-peg --jobs 2
    python benchmarks/cameras.py camera-pusht --seeds 0 --data ~/data
    python benchmarks/cameras.py clone-patch_cnn clone-cnn clone-resnet18 clone-unet clone-transformer

`--data` is a folder with pusht_human/. The `clone-` experiments compare encoders and backbones.
"""

import learning
import records

CAMERAS = "task.cameras=[scene,wrist]"
BLIND_CRITIC = "algo.privileged=false"  # so that nothing is given an object's pose
PEG = f"{CAMERAS} {BLIND_CRITIC} steps=50_000"
CLONE = f"{CAMERAS} steps=0"
EXPERIMENTS = {
    "camera-peg": PEG,
    "camera-peg-frozen": f"{PEG} encoder.learns=false",
    "camera-peg-privileged": f"{CAMERAS} steps=50_000",
    "camera-pick-place": f"task=so101/pick_place {CAMERAS} {BLIND_CRITIC} demos.episodes=20 steps=100_000",
    "taught-peg": f"{CAMERAS} algo=distill task.appearance=1",
    "camera-pusht": f"{learning.PUSH_T} task.cameras=[scene] task.image_size=96 {BLIND_CRITIC} "
    "policy.relative_to=robot_state demos.keys.scene=img policy.history=1 policy.features=64 "
    "bc.image_batch=64 bc.shift=0.03 bc.jitter=0 encoder.steps_per_update=16 eval.every=100_000",
    **{
        f"clone-{encoder}": f"{CLONE} policy.encoder={encoder}"
        for encoder in ("patch_cnn", "cnn", "resnet18", "resnet50", "dinov2")
    },
    **{f"clone-{backbone}": f"{CLONE} policy.backbone={backbone}" for backbone in ("unet", "transformer")},
}

if __name__ == "__main__":
    found = records.measure(EXPERIMENTS, records.parser(__doc__, EXPERIMENTS).parse_args())
    print(records.table(found), end="\n\n")
    for name, record in found:
        print(f"{name}, seed {record['summary']['seed']}: {record['cpu_seconds'] / 60:.1f} CPU minutes")
