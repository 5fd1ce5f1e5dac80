"""franka-sim on loopback, with its limits enforced. It answers `state` and `knock`, as JSON lines."""

import json
import logging
import os
import sys
import tempfile
import threading
import time
from pathlib import Path
from xml.etree import ElementTree

# It would download a model, so it is given franky-sim's, less the hand.
model = ElementTree.parse(Path(sys.argv[1], "fr3.xml")).getroot()
model.find("compiler").set("meshdir", str(Path(sys.argv[1], "meshes")))
for parent in list(model.iter()):
    for child in list(parent):
        if child.get("name") == "hand" or child.tag in ("tendon", "equality", "keyframe", "contact"):
            parent.remove(child)
answers, sys.stdout = sys.stdout, sys.stderr
logging.disable(logging.ERROR)

with tempfile.TemporaryDirectory() as folder:
    os.environ["FR3_MJCF"] = f"{folder}/fr3.xml"
    ElementTree.ElementTree(model).write(os.environ["FR3_MJCF"])
    from franka_sim import FrankaSimServer

    server = FrankaSimServer(host="127.0.0.1", enable_gripper=False, enforce_motion_limits=True)
    threading.Thread(target=server.start, daemon=True).start()
    while server.physics_sim.data is None or server.physics_sim.data.time == 0:
        time.sleep(0.05)

data = server.physics_sim.data
for line in sys.stdin:
    if json.loads(line) == ["knock"]:  # the wrist, faster than it may turn
        until = data.time + 0.02
        while data.time < until:
            data.qvel[6] = 9.0
            time.sleep(0.0002)
    print(
        json.dumps({"joints": data.qpos[:7].tolist(), "velocities": data.qvel[:7].tolist()}),
        file=answers,
        flush=True,
    )
