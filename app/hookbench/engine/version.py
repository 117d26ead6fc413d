"""The package's version. It is a leaf module, so that any layer can import it."""

__version__ = "0.2.0"
