"""The repository's root packages `tune` and `ablations`, imported as `fbcc.roots.tune` and `fbcc.roots.ablations`.

Under their bare names, a user's own tune.py would be imported in their place, here or in any process that Ray starts.
So fbcc reaches them only through this package, and they import their own modules relatively.

A wheel has them within this folder, as pyproject.toml says. In a checkout they lie beside `fbcc`. The copy of
fbcc that is stored with a registered model only predicts, and may lack them.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
"""The folder that holds them."""
if not (FOLDER / "tune").is_dir() and (FOLDER.parents[1] / "tune/searches").is_dir():
    FOLDER = FOLDER.parents[1]

__path__ = [str(FOLDER)]
