"""One module for each family of operators. The registry imports them as a model needs them."""

import pkgutil

# Many models need no other.
_COMMON = ("convolution", "elementwise", "shaping", "matrices", "reduction", "conversion")
_FAMILIES = dict.fromkeys([*_COMMON, *(module.name for module in pkgutil.iter_modules(__path__))])
MODULES = [f"{__name__}.{family}" for family in _FAMILIES]
