"""`Evaluation`: the figures that `evaluate` measured, and what they mean."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.modelling.splits import N_SPLITS
from nearkin.modelling.users_model import UsersModel
from nearkin.runtime.arrays import Floats
from nearkin.runtime.messages import counted, figure
from nearkin.table.frames import make_frame

VARIANTS = {
    "without": "without features",
    "plain": "with plain features",
    "default": "with the features",
    "averaged": "with and without, averaged",
    "blend": "blended",
}
GAIN = "gain"
HARM = "harm"
NO_GAIN = "no measurable gain"
UNSURE = "too few rows to tell"
_BRIEFLY = {NO_GAIN: "no gain", UNSURE: "too few rows"}  # so that a table fits 80 columns

_MIN_CHANGE = 0.005  # smaller than the effect of another random seed
_MIN_ROWS = 100  # on fewer, a model may learn too little to differ from fold to fold
_USEFUL_GAIN = 0.03  # there is no gain only where one of this size is ruled out


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `evaluate`. Printing it gives the table and the verdict.

    Attributes
    ----------
    losses : dict
        `losses[model][variant]` holds the test loss, or score, in each fold. The models are
        "boosting" (for more than ten classes, "forest") and "linear", or "estimator". The variants
        are "without", "plain", "default", "averaged" and, but for the linear model, "blend".
    margins : dict
        `margins[model][variant]` is half the 95% interval of the mean change from "without".
    loss_name : str
        "RMSE" or "log-loss", or what `scoring` measures.
    greater_is_better : bool
        True for a score such as the AUC. A loss such as the MAE is positive, and lower is better.
    best : float
        What perfect predictions get: 0 for most losses, and 1 for most scores.
    n_rows, n_available : int
        The rows used, and the rows with a target of which they are a sample.
    library : str
        That of the frame `table`.
    entity_column : column name or None
        A column of many repeated values, such as customers, that carries much of the target.
    new_entities : Evaluation or None
        If there is such a column, the same for test rows whose value of it training never saw.
    """

    losses: dict[str, dict[str, Floats]]
    margins: dict[str, dict[str, float]]
    loss_name: str
    greater_is_better: bool
    best: float
    n_rows: int
    n_available: int
    library: str
    entity_column: Hashable | None = None
    new_entities: "Evaluation | None" = None

    def records(self) -> list[dict[str, Any]]:
        """The rows of `table`, as dicts."""
        records = []
        for model, variants in self.losses.items():
            usual = abs(variants["without"].mean()) or 1.0
            for variant, losses in variants.items():
                changes = (losses - variants["without"]) / usual
                ddof = min(1, len(losses) - 1)
                record = {
                    "model": model,
                    "features": variant,
                    "loss": float(losses.mean()),
                    "loss_sd": float(losses.std(ddof=ddof)),
                    "ratio": float(1 + changes.mean()),
                    "ratio_sd": float(changes.std(ddof=ddof)),
                    "outcome": "" if variant == "without" else self._outcome(model, variant),
                }
                records.append(record)
        return records

    @property
    def table(self) -> Any:
        """A frame of each model's and variant's mean loss, and its ratio to the loss without.

        Both come with their standard deviation over the folds. `outcome` is "gain", "harm",
        "no measurable gain" or "too few rows to tell".
        """
        records = self.records()
        return make_frame(
            {key: [each[key] for each in records] for key in records[0]}, self.library
        )

    @property
    def verdict(self) -> str:
        """A sentence or two for each model, and what to use."""
        lines = [f"{model.capitalize()}: {self._finding(model)}" for model in self.losses]
        if len(self.losses) > 1:
            pick = max if self.greater_is_better else min
            word = "Highest" if self.greater_is_better else "Lowest"
            best = pick(self.records(), key=lambda each: each["loss"])
            lines.append(
                f"{word} {self.loss_name}: {best['model']}, {VARIANTS[best['features']]} "
                f"({figure(best['loss'], 4)})."
            )
        if (new := self.new_entities) is not None:
            column = self.entity_column
            lines.insert(0, f"Known values of {column!r}: its values repeat, and tell the target.")
            lines.append(
                f"New values of {column!r}: if you will predict for those, the lines below apply, "
                "and you should declare the column as the group."
            )
            lines += new.verdict.splitlines()
        return "\n".join(lines)

    @property
    def method(self) -> str:
        """How the figures came about, in a line."""
        folds = counted(len(next(iter(self.losses.values()))["without"]), "fold")
        sample = f", sampled from {self.n_available:,}" if self.n_rows < self.n_available else ""
        return f"Test {self.loss_name}, mean ± sd over {folds} of {self.n_rows:,} rows{sample}"

    def _gain(self, model: str, variant: str) -> tuple[float, float]:
        """The gain and its margin, as shares of the way that was left to a perfect result."""
        without = self.losses[model]["without"].mean()
        change = self.losses[model][variant].mean() - without
        room = abs(self.best - without) or 1.0
        gain = change if self.greater_is_better else -change
        return gain / room, self.margins[model][variant] / room

    def _outcome(self, model: str, variant: str) -> str:
        gain, noise = self._gain(model, variant)
        if abs(gain) > max(noise, _MIN_CHANGE):
            return GAIN if gain > 0 else HARM
        is_ruled_out = gain + noise < _USEFUL_GAIN and self.n_rows >= _MIN_ROWS
        return NO_GAIN if is_ruled_out else UNSURE

    def _change(self, model: str, variant: str, ending: str = "") -> str:
        """Such as "lower the RMSE by 4.0%", or "raise the AUC from 0.800 to 0.820"."""
        before = self.losses[model]["without"].mean()
        after = self.losses[model][variant].mean()
        verb = f"{'raise' if after > before else 'lower'}{ending} the {self.loss_name}"
        if self.greater_is_better:
            return f"{verb} from {figure(before, 4)} to {figure(after, 4)}"
        return f"{verb} by {abs(self._gain(model, variant)[0]):.1%}"

    def _finding(self, model: str) -> str:
        own = self.losses[model]
        outcome = self._outcome(model, "default")
        text = {
            NO_GAIN: "no measurable gain from the features.",
            UNSURE: "too few rows to tell whether the features help.",
        }.get(outcome, f"the features {self._change(model, 'default')}.")
        if outcome == UNSURE and len(own["without"]) < N_SPLITS:
            text += " More folds may settle it."
        if model == UsersModel.name and np.array_equal(own["default"], own["without"]):
            text += f" Its {self.loss_name} did not change: does it drop the kin_ columns?"
        other = "blend" if "blend" in own else "averaged"
        adds = self._gain(model, other)[0] > self._gain(model, "default")[0] + 0.002
        if self._outcome(model, other) == GAIN and (adds or outcome != GAIN):
            subject = "The blend" if other == "blend" else "Averaging with and without them"
            text += f" {subject} {self._change(model, other, 's')}."
        return text

    def _text_table(self) -> str:
        """`table` as aligned lines."""
        rows = [("model", "fitted", self.loss_name, "change", "outcome")]
        rows += [self._text_cells(record) for record in self.records()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = []
        for model, fitted, loss, change, outcome in rows:
            cells = [model.ljust(widths[0]), fitted.ljust(widths[1]), loss.ljust(widths[2])]
            lines.append("  ".join([*cells, change.rjust(widths[3]), outcome]).rstrip())
        return "\n".join(lines)

    def _text_cells(self, record: dict[str, Any]) -> tuple[str, str, str, str, str]:
        model = record["model"]
        loss = record["loss"]
        outcome = record["outcome"]
        if not outcome:
            change = ""
        elif self.greater_is_better:  # a score may be near 0, so its change is no ratio
            change = f"{loss - self.losses[model]['without'].mean():+.4f}"
        else:
            change = f"{record['ratio'] - 1:+.1%} ± {record['ratio_sd']:.1%}"
        # Equal losses leave a deviation of rounding error.
        spread = figure(record["loss_sd"], 2) if record["loss_sd"] > 1e-9 * abs(loss) else "0"
        fitted = VARIANTS[record["features"]]
        return (
            model,
            fitted,
            f"{figure(loss, 4)} ± {spread}",
            change,
            _BRIEFLY.get(outcome, outcome),
        )

    def __repr__(self) -> str:
        new = self.new_entities
        if new is None:
            parts = [f"{self.method}.", self._text_table()]
        else:
            parts = [
                f"{self.method}, for known values of {self.entity_column!r}.",
                self._text_table(),
                f"{new.method}, for new values of {self.entity_column!r}.",
                new._text_table(),
            ]
        return "\n\n".join([*parts, self.verdict])
