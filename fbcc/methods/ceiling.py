"""The Gaussians of `frozen`, fitted to the true classes: what a perfect split of each task would score."""

from typing import Literal

from fbcc.methods.settings import MethodSettings


class CeilingSettings(MethodSettings):
    supervised = True
    takes_rows = True

    name: Literal["ceiling"] = "ceiling"

    @property
    def assigners(self) -> list[str]:
        return ["gaussians"]
