"""The loops own collection, validation, logging and checkpoints, so that algorithms need not."""
