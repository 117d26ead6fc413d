"""Evaluations: prompt tests and the tool-calling benchmark."""
