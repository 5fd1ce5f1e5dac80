"""The two simulators of Franka's protocol. Each runs in an environment of its own: `make simulators`."""

import fcntl
import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent
ENVIRONMENTS = HERE.parents[1] / ".simulators"
SETTINGS = {
    "host": "127.0.0.1",
    "table_height": 0,
    "realtime": False,
    "deadline": 5,  # they run slower than real time
    "hand_speed": 0.015,  # franky-sim's hand overshoots its speed, and then closes at about our default
}


def installed():
    return (ENVIRONMENTS / "ready").exists()


@contextmanager
def simulator(name):
    """Yields a function that sends the simulator a command, and returns its answer."""
    assets = next(ENVIRONMENTS.glob("franky-sim/lib/*/site-packages/franky_sim/assets"))
    command = [ENVIRONMENTS / name / "bin/python", "-P", HERE / f"serve_{name.replace('-', '_')}.py", assets]
    environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "MUJOCO_GL")}
    with Path(tempfile.gettempdir(), "embodied-franka-ports").open("w") as ports:
        fcntl.flock(ports, fcntl.LOCK_EX)  # they are fixed
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        ) as child:

            def ask(*words):
                print(json.dumps(words), file=child.stdin, flush=True)
                return json.loads(child.stdout.readline())

            try:
                ask("state")
                yield ask
            finally:
                child.kill()
