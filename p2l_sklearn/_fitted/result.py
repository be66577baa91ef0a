"""What ``pick_to_learn`` leaves, which has no estimator to keep it."""

from dataclasses import dataclass
from typing import Any

from p2l_sklearn._engine.loop import Round
from p2l_sklearn._engine.ranking import Positions
from p2l_sklearn._record.certificate import Certificate


@dataclass(frozen=True)
class P2LResult:
    """What :func:`pick_to_learn` returns.

    Attributes
    ----------
    model : object
        The last decision that ``fit`` returned. The certificate is about this one.
    certificate : Certificate
        Its ``risk_bound`` bounds the chance that a new row's loss is above
        ``threshold``.
    threshold : float
        The threshold given or found. Infinite if none can be certified.
    compression_set : ndarray of int
        The picks' positions in ``data``, in pick order.
    pretrain_set : ndarray of int
        The pretraining rows' positions in ``data``.
    history : list of Round
        A record of each round.
    """

    model: Any
    certificate: Certificate
    threshold: float
    compression_set: Positions
    pretrain_set: Positions
    history: list[Round]
