"""Holds the `socket` module that Python code finds first in a package's sandbox."""
