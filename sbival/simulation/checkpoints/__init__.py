"""Resuming a run from a checkpoint, and making sure that the checkpoint is this run's."""
