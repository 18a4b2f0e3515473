"""Descriptions of devices, and tile sizes that suit them."""

from tilelang.carver import arch, template
from tilelang.carver.template import MatmulTemplate

__all__ = ["MatmulTemplate", "arch", "template"]
