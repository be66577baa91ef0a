"""The parts of the two estimators' documentation that are the same."""

from inspect import cleandoc
from string import Template
from typing import TypeVar

T = TypeVar("T", bound=type)

_PARAMETERS = """delta : float, default=0.05
        The certificate holds with confidence ``1 - delta``.
    bound : {"two-sided", "one-sided", "focused"}, default="two-sided"
        The table that turns the number of picks into a bound. ``"focused"`` is
        usually the tightest, and rehearses the fit on the pretraining rows first.
        Unused with a target.
    pretrain_size : float or int, default=0.5
        The share or number of rows that the first model is fitted on. The others
        certify. With 0 and no ``initial_estimator``, the first model is a constant.
    initial_estimator : fitted estimator, default=None
        The first model. It stays fitted through ``clone`` and is never changed.
        **It must not have seen any of the rows passed to** ``fit``.
    picks_per_round : "auto", int or callable, default="auto"
        How many rows are picked before each refit, or a function of the number
        picked so far. ``"auto"`` is a tenth of that number, and at least one for
        every 500 pretraining rows.
    max_rounds : int, default=None
        The most refits after pretraining. Rows that still fail then count as picks.
    warm_start : "auto" or bool, default="auto"
        ``"auto"`` reuses the last round's work where that is known to be right.
        False refits a fresh clone in each round. True insists that the estimator
        continue from its last weights. Each call to ``fit`` starts afresh.
    refit_params : dict, default=None
        Parameters of ``estimator`` for the rounds after pretraining, such as fewer
        epochs.
    shuffle : bool, default=True
        False takes the first rows for pretraining and breaks ties by row order.
        **That is valid only for rows already in random order.**
    random_state : int or RandomState, default=None
        Seeds the split, the ties and any unseeded base estimator, torch included.
        **Trying several seeds and keeping the best voids the certificate**; use
        :class:`P2LSearch`.
    verbose : int, default=0
        Show a progress bar if positive."""

_ATTRIBUTES = """risk_bound_ : float
        Bounds the chance that ``predict`` fails on a new row. 1.0 where that is
        not certified. After a search or in a Pipeline, use :func:`get_certificate`.
    certificate_ : Certificate
        The full statement.
    compression_set_ : ndarray of int
        The picks' positions in X, in pick order, those without a refit included.
    pretrain_set_ : ndarray of int
        The pretraining rows' positions in X.
    estimator_ : estimator
        The certified model.
    n_rounds_ : int
        The number of refits.
    history_ : list of Round
        A record of each round. It loads into a DataFrame.
    n_features_in_ : int
        The number of columns, if X has columns.
    feature_names_in_ : ndarray of str
        The columns' names, if X has them."""


def with_shared_docs(cls: T) -> T:
    """Fill a class docstring's ``$parameters`` and ``$attributes``."""
    text = Template(cleandoc(cls.__doc__ or ""))
    cls.__doc__ = text.substitute(
        parameters=cleandoc(_PARAMETERS), attributes=cleandoc(_ATTRIBUTES)
    )
    return cls
