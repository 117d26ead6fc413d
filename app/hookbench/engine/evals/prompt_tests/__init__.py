"""Prompt tests: the tests file format, assertions, the runner and reports."""
