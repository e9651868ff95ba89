"""Fixtures for users' test suites. pytest imports `plugin` in every run, so this file imports nothing."""
