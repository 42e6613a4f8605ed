"""Reading the files of other tools, and storing runs and checkpoints."""
