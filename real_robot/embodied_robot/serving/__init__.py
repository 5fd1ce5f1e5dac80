"""A policy on another machine, over openpi's websocket protocol."""
