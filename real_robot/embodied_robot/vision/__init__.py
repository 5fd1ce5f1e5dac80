"""Cameras, markers, and the poses that come from them."""
