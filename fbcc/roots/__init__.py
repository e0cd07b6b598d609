"""The packages `tune` and `ablations`, which lie beside `fbcc`, as `fbcc.roots.tune` and `fbcc.roots.ablations`.

Under their bare names, a user's own tune.py would be imported in their place, here or in any process that Ray starts.
So fbcc reaches them only through this package, and they import their own modules relatively.
"""

from pathlib import Path

__path__ = [str(Path(__file__).parents[2])]
