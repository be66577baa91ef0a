"""Which certifying rows influenced a model, and which its settings let do so."""

from dataclasses import dataclass
from typing import Any

from p2l_sklearn._loop.split import Mask
from p2l_sklearn.certificate import Certificate
from p2l_sklearn.report.evaluation import Output
from p2l_sklearn.report.events import Classes, Event


@dataclass(frozen=True, kw_only=True)
class Influence:
    """What a report needs to know of a fit. Masks are over its certifying rows."""

    certificate: Certificate
    # These follow from the settings, so they may choose a tool.
    target_class: Any
    could_refit: bool
    uses_threshold: frozenset[Output]  # The outputs that a found threshold shapes.
    own_failure: Event | None  # The one event that the fit's own table covers.
    # These are results.
    picks: Mask
    refitted_picks: Mask  # Those made before the last pass.

    def is_possible(self, output: Output, classes: Classes) -> bool:
        """Tell whether any row of these classes could have influenced this output."""
        is_ranked = self.target_class is None or classes.includes(self.target_class)
        return is_ranked and (self.could_refit or output in self.uses_threshold)

    def influential_picks(self, output: Output) -> Mask:
        """Mark the picks that count at their worst, for a metric of this output."""
        # The last pass counts if its rows ended the training, or set a threshold.
        ended_it = self.certificate.stop_reason == "few_failures"
        counts_all = ended_it or output in self.uses_threshold
        return self.picks if counts_all else self.refitted_picks
