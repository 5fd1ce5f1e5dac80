"""Episodes from an arm, each on disk the moment that it ends, and numbered so that none is taken twice."""

from pathlib import Path

from embodied.state import State
from embodied.training.checkpoint import episode_state, load_checkpoint, save_checkpoint
from embodied_envs.episode import Episode


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._count = 0

    def __len__(self) -> int:
        while self._path(self._count).exists():
            self._count += 1
        return self._count

    def add(self, episode: Episode, notes: State) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        save_checkpoint(self._path(len(self)), {"episode": episode_state(episode), "notes": notes})

    def read(self, index: int) -> tuple[Episode, State]:
        state = load_checkpoint(self._path(index))
        return Episode(**state["episode"]), state["notes"]

    def _path(self, index: int) -> Path:
        return self.folder / f"{index:06}.safetensors"
