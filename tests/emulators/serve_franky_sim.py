"""franky-sim on loopback, with our lift task's cube. It answers `state` and `cube X Y YAW`, as JSON lines."""

import json
import math
import select
import sys
from xml.etree.ElementTree import SubElement

from franky_sim import SimulationServer
from franky_sim.mujoco_simulator import MujocoSimulator

with MujocoSimulator() as sim:
    sim.add_robot(initial_q=(0, 0.15, 0, -2.4, 0, 2.55, math.pi / 4), initial_hand_width=0.08)
    cube = SubElement(sim.worldbody, "body", pos="0.5 0.4 0.02")
    SubElement(cube, "freejoint")
    SubElement(cube, "geom", type="box", size="0.02 0.02 0.02", density="1200")
    with SimulationServer(sim, hostname_candidates=["127.0.0.1"]) as server:
        while True:
            server.run_once()
            if select.select([sys.stdin], [], [], 0)[0]:
                command, *values = json.loads(sys.stdin.readline())
                if command == "cube":
                    x, y, yaw = values
                    sim.data.qpos[-7:], sim.data.qvel[-6:] = (
                        (x, y, 0.02, math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)),
                        0,
                    )
                state = {
                    "cube": sim.data.qpos[-7:-4],
                    "joints": sim.data.qpos[:7],
                    "velocities": sim.data.qvel[:7],
                }
                print(json.dumps({key: value.tolist() for key, value in state.items()}), flush=True)
