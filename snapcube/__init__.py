"""Simulate and reconstruct snapshot compressive imagers: CASSI and CACTI.

Start with ``load_instrument``, ``simulate`` and ``reconstruct``. The public names are listed in
``__init__.pyi``. Each is imported on first use, since torch takes most of a second.
"""

from pathlib import Path

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if not Path(__file__).with_name("sim").is_dir():  # a checkout that has no symbolic links
    __path__.append(str(Path(__file__).parents[1]))
