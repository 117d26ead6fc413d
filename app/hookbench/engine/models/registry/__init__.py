"""The table of providers, and the profiles that select a model from one."""
