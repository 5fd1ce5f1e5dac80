"""Acting apart from learning: on Ray's actors, or on an arm."""
