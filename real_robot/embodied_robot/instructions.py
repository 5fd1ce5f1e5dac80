"""Telling a policy on an arm what to do, before it moves and while it does."""

import dataclasses

from embodied_core.errors import UserError
from embodied_core.policy import BasePolicy, PolicyInfo
from embodied_envs.members import members_of
from embodied_robot.operator import Operator

INSTRUCT = "\t"  # the key that holds the arm for a new instruction


def instruct_first(policy: BasePolicy, instruction: str | None, operator: Operator) -> PolicyInfo:
    """Give a policy its first instruction, and return its description with the one task that this means.

    Args:
        policy: The policy.
        instruction: What to do. By default, the instruction of its task if it has only one.
        operator: Is asked whether to go on, if the policy may not understand.

    Raises:
        UserError: If the policy needs an instruction, or has a doubt that nobody accepts.
    """
    info = policy.info
    members = {} if info.task is None else members_of(info.task)
    if instruction is None and len(members) == 1 and len(info.instructions) > 1:
        instruction = next(iter(members.values())).instruction
    reading = policy.understand(instruction)
    if reading.doubt is not None:
        if not operator.confirm:
            raise UserError(f"{reading.doubt} With confirm=false, nobody can accept that.")
        operator.require(f"{reading.doubt} Go on?")
    policy.instruct(instruction, warn=False)
    if info.task is None or reading.task not in members:
        return info
    return dataclasses.replace(info, task=dataclasses.replace(info.task, only=(reading.task,)))


def ask_for_instruction(policy: BasePolicy, operator: Operator, first: str | None) -> str | None:
    """Return a new instruction from the operator, or None to keep the present one. The arm must be held.

    A dash stands for `first`, the instruction that the episode began with.
    """
    while typed := operator.wait(
        "The arm is held. Type an instruction, - for the first one, or nothing, and press Enter to go on."
    ):
        if typed == "-":
            return first
        try:
            doubt = policy.understand(typed).doubt
        except UserError as error:
            operator.say(str(error))
            continue
        if doubt is None or operator.agrees(f"{doubt} Use it?"):
            return typed
    return None
