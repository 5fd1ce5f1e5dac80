# One process, exactly repeatable.
name: local
