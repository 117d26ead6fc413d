"""The function browser, and the commands that create, rename and delete functions."""
