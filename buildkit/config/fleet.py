from dataclasses import dataclass


@dataclass(frozen=True)
class Matrix:
    pass


@dataclass(frozen=True)
class Shared:
    pass
