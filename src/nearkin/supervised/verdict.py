"""What `evaluate` found, as figures and in words."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import t as student

from nearkin.runtime.arrays import Floats
from nearkin.runtime.figures import figure
from nearkin.table.frames import make_frame

VARIANTS = {
    "without": "without features",
    "plain": "with plain features",
    "default": "with the features",
    "averaged": "with and without, averaged",
}
_LEAST_CHANGE = 0.005  # smaller than the effect of another random seed


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `evaluate`. Printing it gives the table and the verdict.

    Attributes
    ----------
    losses : dict
        `losses[model][variant]` holds the test loss in each fold. The models are "boosting" and
        "linear", or "estimator". The variants are "without", "plain", "default" and "averaged".
    loss_name : {"RMSE", "log-loss"}
    n_rows, n_available : int
        The rows used, and the rows with a target of which they are a sample.
    library : str
        That of the frame `table`.
    """

    losses: dict[str, dict[str, Floats]]
    loss_name: str
    n_rows: int
    n_available: int
    library: str

    def records(self) -> list[dict[str, Any]]:
        """The rows of `table`, as dicts."""
        records = []
        for model, variants in self.losses.items():
            usual = variants["without"].mean() or 1.0
            for variant, losses in variants.items():
                changes = (losses - variants["without"]) / usual
                record = {
                    "model": model,
                    "features": variant,
                    "loss": float(losses.mean()),
                    "loss_sd": float(losses.std(ddof=1)),
                    "ratio": float(1 + changes.mean()),
                    "ratio_sd": float(changes.std(ddof=1)),
                    "outcome": "" if variant == "without" else _outcome(changes),
                }
                records.append(record)
        return records

    @property
    def table(self) -> Any:
        """A frame of each model's and variant's mean loss, and its ratio to the loss without.

        Both come with their standard deviation over the folds. `outcome` is "gain", "harm" or
        "no measurable gain".
        """
        records = self.records()
        return make_frame(
            {key: [each[key] for each in records] for key in records[0]}, self.library
        )

    @property
    def verdict(self) -> str:
        """A sentence or two for each model, and what to use."""
        records = self.records()
        found = {(each["model"], each["features"]): each for each in records}
        lines = []
        for model in self.losses:
            default, averaged = found[model, "default"], found[model, "averaged"]
            change = f"the {self.loss_name} by {abs(1 - default['ratio']):.1%}"
            line = {
                "gain": f"the features lower {change}.",
                "harm": f"the features raise {change}.",
            }
            text = line.get(default["outcome"], "no measurable gain from the features.")
            own = self.losses[model]
            if model == "estimator" and np.array_equal(own["default"], own["without"]):
                text += " Its predictions did not change: does it drop the kin_ columns?"
            elif averaged["outcome"] == "gain" and averaged["ratio"] < default["ratio"] - 0.002:
                gain = 1 - averaged["ratio"]
                text += f" Averaging the models with and without them lowers it by {gain:.1%}."
            lines.append(f"{model.capitalize()}: {text}")
        if len(self.losses) > 1:
            best = min(records, key=lambda each: each["loss"])
            lines.append(
                f"Lowest {self.loss_name}: {best['model']}, {VARIANTS[best['features']]} "
                f"({figure(best['loss'], 4)})."
            )
        return "\n".join(lines)

    @property
    def method(self) -> str:
        """How the figures came about, in a line."""
        n_folds = len(next(iter(self.losses.values()))["without"])
        sample = f", sampled from {self.n_available:,}" if self.n_rows < self.n_available else ""
        return (
            f"Test {self.loss_name}, mean ± sd over {n_folds} folds of {self.n_rows:,} rows{sample}"
        )

    def __repr__(self) -> str:
        lines = [self.method]
        for each in self.records():
            loss = f"{figure(each['loss'], 4)} ± {figure(each['loss_sd'], 2)}"
            ratio = f"ratio {each['ratio']:.3f} ± {each['ratio_sd']:.3f}" if each["outcome"] else ""
            line = f"  {each['model']:<10}{VARIANTS[each['features']]:<28}{loss:<20}{ratio}"
            lines.append(line.rstrip())
        return "\n".join([*lines, self.verdict])


def _outcome(changes: Floats) -> str:
    """A change counts if its 95% confidence interval over the folds excludes zero."""
    margin = student.ppf(0.975, len(changes) - 1) * changes.std(ddof=1) / np.sqrt(len(changes))
    if abs(changes.mean()) <= max(margin, _LEAST_CHANGE):
        return "no measurable gain"
    return "gain" if changes.mean() < 0 else "harm"
