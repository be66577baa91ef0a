"""The parts of the estimators' documentation that are the same."""

from inspect import cleandoc
from string import Template
from typing import TypeVar

T = TypeVar("T", bound=type)

_LOOP_PARAMETERS = """delta : float, default=0.05
        The certificate holds with confidence ``1 - delta``.
    pretrain_size : float or int, default=0.5
        The share or number of rows, or groups, that the first model is fitted on.
        The others certify. With 0 and no ``initial_estimator``, it is a constant.
    initial_estimator : fitted estimator, default=None
        The first model. It stays fitted through ``clone`` and is never changed.
        **Any row of X that it has seen must be marked with** ``fit(..., seen=mask)``.
    picks_per_round : "auto", int or callable, default="auto"
        How many rows are picked before each refit, or a function of the number
        picked so far. ``"auto"`` starts small and grows with that number. Where many
        rows are hard it makes a few large rounds, and stops before refits do harm.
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

_PARAMETERS = f"""{_LOOP_PARAMETERS}
    bound : {{"two-sided", "one-sided", "focused"}}, default="two-sided"
        The table that turns the number of picks into a bound. ``"focused"`` is
        usually the tightest, and first forecasts k from the pretraining rows.
        Unused with a target or a budget.
    pick_budget : int or "auto", default=None
        Refit on exactly this many picks, then count the rows that fail. It takes a
        few fits, and gives a tighter bound than any ``bound``, which is then unused.
        0 is the hold-out method. ``"auto"`` chooses from a trial fit on the
        pretraining rows. With a target, it is the most picks that are refitted on.
    reweight : "auto" or bool, default="auto"
        Weigh up the easy pretraining rows to stand in for the unpicked ones, which
        keeps probabilities unbiased. ``"auto"`` does so for classifiers that have
        ``predict_proba`` and can be weighted. True insists.
    loss_name : str, default=None
        What the certificate calls a ``loss`` of your own."""

_ATTRIBUTES = """risk_bound_ : float
        Bounds the chance that ``predict`` fails on a new row. 1.0 where that is
        not certified. After a search or in a Pipeline, use :func:`get_certificate`.
    certificate_ : Certificate
        The full statement.
    compression_set_ : ndarray of int
        The picks' positions in X, in pick order, those without a refit included.
    pretrain_set_ : ndarray of int
        The pretraining rows' positions in X.
    certifying_set_ : ndarray of int
        The certifying rows' positions in X: with groups, the row scored for each.
        **Scores computed on them are optimistic** if the model was refitted on some,
        and leaving out the picks does not mend that. Use :func:`certified_report`.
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
    """Fill a class docstring's placeholders, such as ``$parameters``."""
    text = Template(cleandoc(cls.__doc__ or ""))
    cls.__doc__ = text.substitute(
        loop_parameters=cleandoc(_LOOP_PARAMETERS),
        parameters=cleandoc(_PARAMETERS),
        attributes=cleandoc(_ATTRIBUTES),
    )
    return cls
