"""Values, their order, paths, limits and errors. Nothing here does I/O."""
