"""Handlebars, Liquid and Jinja2 templates, and the worker processes that render them."""
