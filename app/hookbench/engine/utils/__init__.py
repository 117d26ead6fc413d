"""Leaf modules, which import only `errors` and each other."""
