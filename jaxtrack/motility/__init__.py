"""Staggered measures of tracks (Mokhtari et al. 2013), population statistics, and classes of migration."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
