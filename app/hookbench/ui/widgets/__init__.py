"""Widgets, layouts and the theme that all views share."""
