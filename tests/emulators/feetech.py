"""Six STS3215 servos on a pty, moving our MuJoCo SO-101 in real time."""

import json
import os
import select
import threading
import time
import tty

import mujoco
import numpy as np

from embodied_envs.arms import SO101
from embodied_envs.arms.kinematics import Kinematics
from embodied_envs.arms.model import TIMESTEP, build_model

PER_RADIAN = 4095 / (2 * np.pi)
ZEROS = np.array([1900, 300, 3900, 2500, 1000, 3000])  # each encoder's count at the middle of its joint
MIDDLES = np.append(np.zeros(5), SO101.ranges[:, -1].mean())
READ, WRITE = 0x82, 0x83


def signed(value, bit):
    return abs(int(value)) | (value < 0) << bit


class Servos:
    """`faults` is the share of packets, in either direction, that are dropped, late or corrupt."""

    def __init__(self, faults=0.0):
        self.faults, self.spoiled, self.packets = faults, 0, 0
        self.unplugged, self.error, self.load = False, 0, None
        self.writes = []  # (register, values)
        self._random = np.random.default_rng(0)
        self._model = build_model(SO101)
        self.data = mujoco.MjData(self._model)
        self.data.qpos = self.data.act = np.append(SO101.home, 0.3)
        self.registers = [bytearray(70) for _ in range(6)]
        half = np.ptp(SO101.ranges, axis=0) / 2 * PER_RADIAN
        self.calibration = {}
        for index, joint in enumerate(SO101.joints):
            low, high = (0, 4095) if index == 4 else (round(2047 - half[index]), round(2047 + half[index]))
            offset = int(ZEROS[index] - 2047)
            for address, value in {
                3: 777,
                9: low,
                11: high,
                31: signed(offset, 11),
                42: low,
                48: 1000,
                55: 1,
            }.items():
                self.registers[index][address : address + 2] = value.to_bytes(2, "little")
            fields = {"drive_mode": 0, "homing_offset": offset, "range_min": low, "range_max": high}
            self.calibration[joint["name"]] = {"id": index + 1, **fields}
        self._line, self._other = os.openpty()
        tty.setraw(self._other)
        self.port = os.ttyname(self._other)
        self._running = True
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def settings(self, folder):
        (path := folder / "arm.json").write_text(json.dumps(self.calibration))
        return {"port": self.port, "calibration": str(path), "table_height": 0}

    def close(self):
        self._running = False
        self._thread.join()
        os.close(self._line)
        os.close(self._other)

    @property
    def tool(self):
        return Kinematics(SO101).tool(self.data.qpos)[:3, 3]

    @property
    def torque(self):
        return [registers[40] for registers in self.registers]

    def word(self, address, sign_bit=15):
        values = np.array([int.from_bytes(r[address : address + 2], "little") for r in self.registers])
        return np.where(values >> sign_bit & 1, -(values & (1 << sign_bit) - 1), values)

    def _serve(self):
        buffer, clock = b"", time.monotonic()
        while self._running:
            if select.select([self._line], [], [], 0.02)[0]:
                buffer += os.read(self._line, 4096)
            steps = int((time.monotonic() - clock) / TIMESTEP)
            clock += steps * TIMESTEP
            if steps and all(self.torque):  # otherwise, someone is holding it
                counts = (self.word(42) + self.word(31, 11) - ZEROS + 2048) % 4096 - 2048
                self.data.act = MIDDLES + counts / PER_RADIAN
                mujoco.mj_step(self._model, self.data, steps)
            while len(buffer) >= 4 and len(buffer) >= buffer[3] + 4:
                packet, buffer = buffer[: buffer[3] + 4], buffer[buffer[3] + 4 :]
                assert packet[:3] == b"\xff\xff\xfe"
                assert packet[-1] == ~sum(packet[2:-1]) & 0xFF
                if not self.unplugged and not self._spoils():
                    self._obey(packet[4], packet[5], packet[6], packet[7:-1])

    def _spoils(self):
        spoils = self._random.random() < self.faults
        self.packets, self.spoiled = self.packets + 1, self.spoiled + spoils
        return spoils

    def _obey(self, instruction, address, size, rest):
        if instruction == WRITE:
            for start in range(0, len(rest), size + 1):
                self.registers[rest[start] - 1][address : address + size] = rest[start + 1 : start + 1 + size]
            self.writes.append((address, self.word(address).tolist() if size == 2 else list(rest[1::2])))
            return
        assert instruction == READ
        positions = (ZEROS + np.round((self.data.qpos - MIDDLES) * PER_RADIAN) - self.word(31, 11)) % 4096
        loads = 1000 * self.data.actuator_force / 2.94 if self.load is None else np.full(6, self.load)
        for servo in rest:
            registers, index = self.registers[servo - 1], servo - 1
            values = (
                positions[index],
                signed(self.data.qvel[index] * PER_RADIAN, 15),
                signed(loads[index], 10),
            )
            registers[56:62] = b"".join(int(value).to_bytes(2, "little") for value in values)
            body = bytes([servo, size + 2, self.error]) + registers[address : address + size]
            reply = bytearray(b"\xff\xff" + body + bytes([~sum(body) & 0xFF]))
            if self._spoils():
                kind = self.spoiled % 3
                time.sleep(0.04 * (kind == 0))
                reply[6] ^= 0x55 * (kind == 1)
                reply = b"" if kind == 2 else reply
            os.write(self._line, reply)
