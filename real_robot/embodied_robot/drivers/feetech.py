"""A bus of Feetech STS3215 servos, through their maker's library, with what that library leaves unchecked."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from embodied_core.errors import Fault, UserError
from embodied_core.spec import Array
from embodied_robot.drivers.base import vendor_library

STS3215 = 777
ERRORS = ("voltage", "angle sensor", "temperature", "current", "angle", "overload")
OVERLOAD = 1 << ERRORS.index("current") | 1 << ERRORS.index("overload")  # which a new goal clears


class Register(NamedTuple):
    """A register in a servo's memory: its address, its size in bytes, and its sign bit if it has one."""

    address: int
    size: int
    sign_bit: int | None = None  # values are sign and magnitude

    def decode(self, block: Sequence[int], first: int) -> int:
        """Return this register's value from a block of bytes that was read from address `first` on."""
        value = int.from_bytes(bytes(block[self.address - first :][: self.size]), "little")
        if self.sign_bit is None:
            return value
        return (value & ((1 << self.sign_bit) - 1)) * (-1 if value >> self.sign_bit & 1 else 1)

    def encode(self, value: int) -> bytes:
        """Return the bytes that store `value` in this register."""
        sign = 0 if self.sign_bit is None or value >= 0 else 1 << self.sign_bit
        return (abs(value) | sign).to_bytes(self.size, "little")


MODEL, LOWEST, HIGHEST = Register(3, 2), Register(9, 2), Register(11, 2)
HOMING_OFFSET, MODE = Register(31, 2, 11), Register(33, 1)
TORQUE, GOAL, TORQUE_LIMIT, LOCK = Register(40, 1), Register(42, 2, 15), Register(48, 2), Register(55, 1)
POSITION, VELOCITY, LOAD = Register(56, 2, 15), Register(58, 2, 15), Register(60, 2, 10)
TEMPERATURE = Register(63, 1)  # °C
REPLY_DELAY, MAX_TORQUE, PHASE = Register(7, 1), Register(16, 2), Register(18, 1)
P_GAIN, D_GAIN, I_GAIN = Register(21, 1), Register(22, 1), Register(23, 1)
PROTECTION_CURRENT, OVERLOAD_TORQUE = Register(28, 2), Register(36, 1)
ACCELERATION, MAX_ACCELERATION = Register(41, 1), Register(85, 1)
COUNTS = 4096  # in a turn


class Bus:
    """The servos with these ids on a serial port, which must answer within `deadline` seconds.

    A servo's error raises `Fault`, except for an overload: that servo must still be read and given a goal
    to recover. `overloaded` marks those that reported one in the last read.
    """

    def __init__(self, port: str, ids: Sequence[int], deadline: float) -> None:
        self.overloaded = np.zeros(len(ids), bool)
        self._sdk = sdk = vendor_library("scservo_sdk", "so101")
        self._name, self._ids, self._deadline = port, list(ids), deadline
        self._port, self._packets = sdk.PortHandler(port), sdk.PacketHandler(0)
        try:
            self.reopen()
        except OSError as error:
            raise UserError(f"robot.port={port} cannot be opened: {error}.") from error

    def reopen(self) -> None:
        """Open the serial port for this process alone, closing it first if it is open."""
        self._port.openPort()
        self._port.ser.timeout = 0.002  # the library's 0 spins
        self._port.ser.write_timeout = self._deadline
        self._port.ser.exclusive = True

    def close(self) -> None:
        """Close the serial port."""
        self._port.closePort()

    def read(self, *registers: Register) -> Array:
        """Read registers, as (registers, servos), from one exchange that every servo answered in full.

        The input is emptied first: after one late reply, every later one would otherwise be a cycle stale.
        """
        first = min(register.address for register in registers)
        size = max(register.address + register.size for register in registers) - first
        give_up = time.monotonic() + self._deadline
        while True:
            blocks = self._exchange(first, size)
            if len(blocks) == len(self._ids):
                return np.array(
                    [[register.decode(block, first) for block in blocks] for register in registers]
                )
            if time.monotonic() > give_up:
                raise Fault(
                    f"Servo {self._ids[len(blocks)]} on {self._name} does not answer. Check its cables."
                )

    def write(self, register: Register, values: Sequence[int]) -> None:
        """Send each servo its value, once. Nothing says whether it arrived."""
        data = [
            byte for i, value in zip(self._ids, values, strict=True) for byte in (i, *register.encode(value))
        ]
        self._port.is_using = False
        self._packets.syncWriteTxOnly(self._port, register.address, register.size, data, len(data))

    def set(self, register: Register, values: Sequence[int]) -> None:
        """Write until the values read back, or raise `Fault`.

        The read starts at MODEL, so that its reply has a length that no late reply to another read has.
        """
        for _ in range(5):
            self.write(register, values)
            if self.read(MODEL, register)[1].tolist() == list(values):
                return
        raise Fault(
            f"The servos on {self._name} do not take the values written to register {register.address}."
        )

    def change(self, register: Register, values: Sequence[int | None]) -> None:
        """Set a register, unless it already holds these values. A servo whose value is None keeps its own."""
        held = self.read(MODEL, register)[1].tolist()
        wanted = [old if new is None else new for old, new in zip(held, values, strict=True)]
        if wanted != held:
            self.set(register, wanted)

    def _exchange(self, first: int, size: int) -> list[list[int]]:
        sdk = self._sdk
        self._port.is_using = False
        self._port.ser.reset_input_buffer()
        self._packets.syncReadTx(self._port, first, size, self._ids, len(self._ids))
        blocks = []
        for index, servo in enumerate(self._ids):
            packet, result = self._packets.rxPacket(self._port)
            if (
                result != sdk.COMM_SUCCESS
                or packet[sdk.PKT_ID] != servo
                or packet[sdk.PKT_LENGTH] != size + 2
            ):
                time.sleep(0.003)  # for the other servos' replies, which the next try discards
                break
            status = packet[sdk.PKT_ERROR]
            errors = [name for bit, name in enumerate(ERRORS) if status >> bit & 1]
            if errors and status & ~OVERLOAD:
                raise Fault(f"Servo {servo} reports an error: {', '.join(errors)}.")
            self.overloaded[index] = bool(status & OVERLOAD)
            blocks.append(packet[sdk.PKT_PARAMETER0 :][:size])
        return blocks
