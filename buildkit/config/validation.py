from dataclasses import dataclass


@dataclass(frozen=True)
class Validate:
    pass
