# A SpaceMouse, through pyspacemouse.
name: spacemouse
