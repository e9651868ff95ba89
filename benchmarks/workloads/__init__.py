"""Each module here registers workloads with `harness.versus` or `harness.alone`."""
