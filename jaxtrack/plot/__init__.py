"""Pictures of results. Each function draws on the Matplotlib axes that it is given, and returns them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
