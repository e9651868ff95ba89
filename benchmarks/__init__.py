"""Times any Firestore address and checks its answers: `python -m benchmarks --help`."""
