"""A reader for the files of each tool. `discovery.READERS` lists them all."""
