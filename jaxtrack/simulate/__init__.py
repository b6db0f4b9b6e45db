"""Movies with exact lineages: colonies, tissues, nuclei, yeast and walks, their images and mistakes."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
