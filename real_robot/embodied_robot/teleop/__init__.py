"""A person's hands on the arm: input devices, and what their commands are as actions."""
