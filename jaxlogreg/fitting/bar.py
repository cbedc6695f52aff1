"""The progress bar."""

from contextlib import ExitStack
from time import perf_counter
from typing import Any


class Bar(ExitStack):
    """Unless it is asked for, it waits for a second and for a terminal."""

    def __init__(
        self, total: int | None, wanted: bool | None, unit: str = "step", title: str | None = None
    ) -> None:
        super().__init__()
        self.wanted, self.began = wanted, perf_counter()
        self.options = {"total": total, "unit": unit, "desc": title, "leave": False}
        self.bar: Any = None

    @property
    def is_due(self) -> bool:
        return bool(self.wanted or (self.wanted is None and perf_counter() > self.began + 1))

    def show(self, done: int, objective: Any = None, total: int | None = None) -> None:
        if not self.is_due:
            return
        if self.bar is None:
            from tqdm.auto import tqdm  # Slow to import, and most fits never get here.

            disable = False if self.wanted else None
            self.bar = self.enter_context(tqdm(initial=done, disable=disable, **self.options))
        if objective is not None:
            self.bar.set_postfix_str(f"objective {float(objective):.8g}", refresh=False)
        self.bar.total = total or self.bar.total
        self.bar.update(done - self.bar.n)
