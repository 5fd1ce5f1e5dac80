# A gamepad, through pygame.
name: gamepad
