"""The energies of Gor et al. 2005 as they were published, to start from or to compare with."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
