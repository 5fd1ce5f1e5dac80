"""Checking and resizing images, in the one way that training and every way of running a policy share."""

import numpy as np
from PIL import Image

from embodied_envs.errors import UserError
from embodied_envs.spec import Array, Camera


def resized(image: Array, size: Camera) -> Array:
    """The middle of the image, in the shape of `size`, scaled to it."""
    height, width = image.shape[:2]
    if (height, width) == (size.height, size.width):
        return image
    scale = min(height / size.height, width / size.width)
    left, top = max(width - scale * size.width, 0) / 2, max(height - scale * size.height, 0) / 2
    box = left, top, width - left, height - top
    return np.array(Image.fromarray(image).resize((size.width, size.height), Image.Resampling.BILINEAR, box))


def squared(image: Array, side: int) -> Array:
    """The whole image, squeezed into a square, as encoders take it."""
    if image.shape[:2] == (side, side):
        return image
    return np.array(Image.fromarray(image).resize((side, side), Image.Resampling.BILINEAR))


def require_image(name: str, value: object, *sizes: Camera) -> Array:
    """`value` as an image of one of `sizes`."""
    image, wanted = np.asarray(value), f"uint8 RGB of shape ({sizes[0].height}, {sizes[0].width}, 3)"
    if value is None:
        raise UserError(f"The observation lacks camera '{name}', which must be {wanted}.")
    if image.dtype != np.uint8 or image.shape not in [(size.height, size.width, 3) for size in sizes]:
        raise UserError(f"Camera '{name}' must be {wanted}, not {image.dtype} of shape {image.shape}.")
    return image
