"""`embodied VERB key=value ...`. Only the chosen verb's module is imported, so that --help is quick."""

import importlib
import io
import sys
from collections.abc import Sequence

VERBS = {
    "train": "clone a policy from demonstrations, finetune it and test it",
    "eval": "score a run or a bundle",
    "report": "compare runs across methods, seeds and tasks",
    "demos": "record scripted demonstrations as a LeRobot dataset",
    "inspect": "describe a dataset, and anything suspicious in it",
    "view": "show a dataset, run, evaluation or deployment in Rerun",
    "convert": "write any supported dataset as LeRobot v3.0",
    "reward": "fit or audit a learned reward, or label a dataset with it",
    "highlevel": "fit a policy that picks the phrases for a long task",
    "export": "write a policy as ONNX, to run without torch",
    "serve": "serve a policy over openpi's websocket protocol",
    "deploy": "run a policy on an arm, or rehearse on a simulated one",
    "record": "record demonstrations on an arm, by teleoperation",
    "calibrate": "calibrate an SO-101's joints, or find a camera's pose",
    "list": "show the tasks, policies, algorithms and robots",
    "doctor": "check what is installed, missing or slow",
}

USAGE = "\n".join(
    [
        "usage: embodied VERB [key=value ...]",
        "",
        "From a few poor demonstrations to a reliable robot policy.",
        "",
        *(f"  {verb:<11}{purpose}" for verb, purpose in VERBS.items()),
        "",
        "`embodied VERB --help` lists a verb's keys. To begin, run `embodied train`.",
    ]
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, with `sys.argv` unless `arguments` are given.

    Returns:
        The exit status: 0, or 2 for a user's mistake, 1 for a fault, 130 after Ctrl-C and 143 after SIGTERM.
    """
    verb, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if verb in ("-h", "--help", "help"):
        print(USAGE)
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # a letter that it cannot show must not stop a job
    try:
        return _run(verb, rest)
    except KeyboardInterrupt:
        return 130


def takes_no_settings(verb: str, arguments: Sequence[str]) -> bool:
    """Return whether a verb without keys should run. Print its help if asked, and refuse other arguments."""
    from embodied_core.errors import UserError

    if "--help" in arguments or "-h" in arguments:
        print(f"embodied {verb}: {VERBS[verb]}")
    elif arguments:
        raise UserError(f"`embodied {verb}` takes no settings, but was given '{arguments[0]}'.")
    return not arguments


def _run(verb: str, arguments: Sequence[str]) -> int:
    from embodied_core.errors import DivergenceError, Fault, Stopped, UserError, unknown_name
    from embodied_envs import opengl

    opengl.load_triton_before_mesa()
    try:
        if verb not in VERBS:
            raise unknown_name("command", verb, VERBS)
        status: int | None = importlib.import_module(f"embodied.cli.verbs.{verb}").main(arguments)
    except Stopped as stop:
        return stop.exit_status
    except (UserError, DivergenceError, Fault, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    return status or 0
