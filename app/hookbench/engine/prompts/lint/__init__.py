"""Static checks of prompt functions. No check renders a template or calls a function."""
