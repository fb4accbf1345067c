"""Targets that have no peer. A check takes the scale of its data, and yields lines of a table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Line:
    about: str
    value: float
    unit: str
    maximum: float | None = None
    minimum: float | None = None

    def format_cells(self) -> list[str]:
        shown = f"{self.value:,.0f}" if abs(self.value) >= 100 else f"{self.value:.3g}"
        target = "-"
        if self.maximum is not None:
            target = f"at most {self.maximum:,g}{self.unit}" + ", missed" * (
                self.value > self.maximum
            )
        if self.minimum is not None:
            target = f"at least {self.minimum:,g}{self.unit}" + ", missed" * (
                self.value < self.minimum
            )
        return [self.about, shown + self.unit, target]
