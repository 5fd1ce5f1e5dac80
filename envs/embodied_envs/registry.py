"""From a task's name and settings to a Task."""

import dataclasses
import importlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Annotated, Any

from embodied_envs import opengl
from embodied_envs.cameras import SCENE, Cameras
from embodied_envs.errors import UserError, unknown_name
from embodied_envs.schema import Count, Fraction, Range
from embodied_envs.spec import Camera
from embodied_envs.task import Task

SUITES = {
    "franka": "arms",
    "so101": "arms",
    "metaworld": "meta_world",
    "pusht": "push_t",
    "none": "none",
    "robosuite": "robosuite",
    "fetch": "fetch",
    "adroit": "adroit",
    "kitchen": "kitchen",
    "locomotion": "locomotion",
    "gym": "gym",
}
"""Each suite's module under `suites`, which has `names(suite)` and `build(config, render_mode)`."""

EnvCount = Annotated[int, Range(1, 1024)]
ImageSize = Annotated[int, Range(16, 1024)]


@dataclass(frozen=True)
class TaskConfig:
    suite: str
    name: str
    time_limit: Count | None = None  # None: the task's own
    success: str | None = None  # "module:function", called as function(observation, info)
    expert: str | None = None  # "module:function" of the observation, or a class of such callables
    instruction: str | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)  # for the env's constructor
    cameras: tuple[str, ...] = ()  # those whose images are observed
    image_size: ImageSize = 64  # the side of a rendered image
    fast_render: bool = True
    appearance: Fraction = 0.0  # how much colours, lights and camera poses vary between episodes

    @property
    def full_name(self) -> str:
        return f"{self.suite}/{self.name}"


def task_names(suite: str) -> list[str]:
    return list(_suite_module(suite).names(suite))


def make_task(config: TaskConfig, render_mode: str | None = None, watched: str | None = None) -> Task:
    """`watched` is a camera that will be asked for pictures, though the task may not observe it."""
    names = [*config.cameras, *filter(None, [watched])]
    if (config.suite == "robosuite" and names) or (config.suite == "gym" and SCENE in names):
        render_mode = render_mode or "rgb_array"
    if render_mode is not None and config.suite == "gym":
        opengl.use_working_backend()
    parts = _suite_module(config.suite).build(config, render_mode)
    changes: dict[str, Any] = {"time_limit": config.time_limit, "instruction": config.instruction}
    if config.success is not None:
        changes["success"] = _import_callable("task.success", config.success, ("observation", "info"))
    if config.expert is not None:
        expert = _import_callable("task.expert", config.expert, ("observation",))
        changes["make_expert"] = expert if inspect.isclass(expert) else lambda: expert
    changes = {name: value for name, value in changes.items() if value is not None}
    renders = "rgb_array" in parts.env.metadata.get("render_modes", ())
    cameras = Cameras(
        config.full_name,
        parts.stage,
        parts.env.render if renders else None,
        Cameras.images_in(parts.spec),
        config.fast_render,
        config.appearance,
    )
    for name in names:
        cameras.require(name, "task.cameras" if name in config.cameras else "reward.camera")
    rendered = Camera(config.image_size, config.image_size)
    observed = {name: cameras.observed.get(name, rendered) for name in config.cameras}
    return Task(config.full_name, dataclasses.replace(parts, **changes), cameras, observed)


@contextmanager
def open_tasks(config: TaskConfig, count: int, watched: str | None = None) -> Iterator[list[Task]]:
    """Copies of one task, closed when the block ends."""
    with ExitStack() as stack:
        tasks = []
        for _ in range(count):
            tasks.append(make_task(config, watched=watched))
            stack.callback(tasks[-1].close)
        yield tasks


def _suite_module(suite: str) -> ModuleType:
    if suite not in SUITES:
        raise unknown_name("suite", suite, SUITES)
    opengl.load_triton_before_mesa()
    return importlib.import_module(f"embodied_envs.suites.{SUITES[suite]}")


def _import_callable(key: str, path: str, arguments: tuple[str, ...]) -> Callable[..., Any]:
    module_name, _, name = path.partition(":")
    if not name or not all(part.isidentifier() for part in module_name.split(".")):
        raise UserError(f"{key} must be written module:function, not '{path}'.")
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise UserError(f"{key}={path} cannot be imported: {error}.") from error
    functions = {name: value for name, value in vars(module).items() if callable(value)}
    if name not in functions:
        raise unknown_name(f"{key} function in {module_name}:", name, functions)
    function: Callable[..., Any] = functions[name]
    if inspect.isfunction(function):
        try:
            inspect.signature(function).bind(*arguments)
        except TypeError as error:
            raise UserError(f"{key}={path} must take ({', '.join(arguments)}): {error}.") from error
    return function
