"""The installed version. Reading it is slow, so it has a module that loads on first use."""

from importlib.metadata import version

__version__ = version("flowvax")
