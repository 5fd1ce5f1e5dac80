"""openpi's messages: msgpack maps, with arrays as maps of their own. Unpacking builds only plain numbers."""

import os
from typing import Any

import msgpack
import numpy as np

from embodied_envs.errors import UserError

FORMAT = 1  # of what we add to the metadata
MAX_MESSAGE_BYTES = 16 * 2**20
KEY_VARIABLE = "EMBODIED_API_KEY"


def api_key() -> str | None:
    """From the environment, since a command line or a config file is seen by others."""
    return os.environ.get(KEY_VARIABLE) or None


def pack(message: object) -> bytes:
    def array(value: object) -> dict[bytes, object]:
        if not isinstance(value, np.ndarray):
            raise TypeError(f"{type(value).__name__} cannot be sent.")
        return {
            b"__ndarray__": True,
            b"data": value.tobytes(),
            b"dtype": value.dtype.str,
            b"shape": value.shape,
        }

    return bytes(msgpack.packb(message, default=array))


def unpack(message: str | bytes) -> dict[str, Any]:
    def array(fields: dict[Any, Any]) -> object:
        if b"__npgeneric__" in fields:
            return fields[b"data"]
        if b"__ndarray__" not in fields:
            return fields
        if (kind := np.dtype(str(fields[b"dtype"]))).kind not in "biufUS":
            raise ValueError(f"an array holds {kind}")
        return np.frombuffer(fields[b"data"], kind).reshape(fields[b"shape"])

    try:
        fields = msgpack.unpackb(message, object_hook=array)
    except Exception as error:  # msgpack and numpy raise many kinds on bytes that are not theirs
        raise UserError(
            f"The message is not openpi's msgpack: {str(error)[:200] or type(error).__name__}"
        ) from error
    if not isinstance(fields, dict):
        raise UserError("The message must be a map.")
    return fields
