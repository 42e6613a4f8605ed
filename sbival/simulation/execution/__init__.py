"""Where and how widely fits run: threads, processes, vmap widths and progress."""
