# The keyboard, through pynput.
name: keyboard
