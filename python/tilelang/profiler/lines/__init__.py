"""`kernel.profile`: where a call's time goes, by line of Python and by role."""

from tilelang.profiler.lines.build import profile_call
from tilelang.profiler.lines.profile import Profile
from tilelang.profiler.lines.record import Launch, Line, Role

__all__ = ["Launch", "Line", "Profile", "Role", "profile_call"]
