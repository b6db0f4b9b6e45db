"""Table in, lineage out: candidates, the passes on the host, rounding, and fitting from tables."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
