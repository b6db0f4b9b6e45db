"""Cell tracking through divisions by differentiable softassign, and staggered measures of motility."""

import lazy_loader

# The public names are listed in __init__.pyi and load on first use, so `jaxtrack --help` needs no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
