"""The one layer that every command to an arm passes through."""
