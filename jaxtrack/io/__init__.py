"""Reading and writing files. Each format has a module, and all of them meet in the table of detections."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
