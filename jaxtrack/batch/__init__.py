"""Tracking many movies, or one long one: output names, reruns, plugins and Dask clusters."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
