"""What a fit tells the user: progress, the base's warnings, and its own."""

import math
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from p2l_sklearn._engine.loop import Round
from p2l_sklearn._errors import CertificateWarning
from p2l_sklearn._estimators.fitting import Fit
from p2l_sklearn._estimators.problem import Problem
from p2l_sklearn._learners.refitter import Refitter
from p2l_sklearn._record.bounds import rows_needed, share_of
from p2l_sklearn._record.certificate import Certificate
from p2l_sklearn._record.record import REGIONS
from p2l_sklearn._record.wording import rounded_up

_VACUOUS = 0.9


@contextmanager
def progress_bar(
    verbose: int, title: str, unit: str, total: int | None = None
) -> Iterator[Callable[..., None]]:
    """Yield a function that advances a bar by a count, and shows its keywords."""
    if not verbose:
        yield lambda count, **status: None
        return
    from tqdm.auto import tqdm  # In a notebook, the import itself can warn.

    with tqdm(desc=title, unit=unit, total=total) as bar:

        def advance(count: int, **status: int) -> None:
            bar.set_postfix(status, refresh=False)
            bar.update(count)

        yield advance


@contextmanager
def progress(verbose: int) -> Iterator[Callable[[Round], None]]:
    """Count picks on a bar. It shows no bound: only the last one is a certificate."""
    with progress_bar(verbose, "Pick-to-Learn", " picks") as advance:
        yield lambda entry: advance(
            len(entry.picks), round=entry.n_refits, failing=entry.n_failing
        )


@contextmanager
def each_warning_once() -> Iterator[None]:
    """Hold back the warnings that pass the user's filters, then show one of each."""
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    finally:
        seen = set()
        for item in caught:
            # Counts and losses in the text differ from round to round.
            key = item.category, re.sub(r"[-+.\d]+(e[-+]\d+)?", "", str(item.message))
            if key not in seen:
                seen.add(key)
                warnings.showwarning(
                    item.message, item.category, item.filename, item.lineno
                )


def warn_about(problem: Problem, fit: Fit) -> None:
    """Warn where the fit certifies less than the user will expect."""
    for message in (
        _refit_errors(fit.trainee.refitter),
        _forgotten_start(problem, fit.outcome.history),
        _shortfall(problem, fit.outcome.history, fit.certificate),
    ):
        if message:
            warnings.warn(message, CertificateWarning, stacklevel=4)


def _refit_errors(refitter: Refitter) -> str | None:
    notes = []
    if refitter.errors:
        first = refitter.errors[0]
        notes.append(
            f"{len(refitter.errors)} fit(s) of the estimator raised. Each kept the "
            "previous model and its picks count, so the certificate holds. "
            f"The first error was {type(first).__name__}: {first}"
        )
    if refitter.is_constant:
        notes.append(
            "The estimator was never fitted, so the model is a constant. "
            "Raise pretrain_size or max_rounds, or pass more rows of each class."
        )
    return "\n".join(notes)


def _forgotten_start(problem: Problem, history: list[Round]) -> str | None:
    if problem.templates.initial is None or len(problem.split.pretraining):
        return None
    was_replaced = any(entry.refit == "cold" for entry in history)
    picked = sum(len(entry.picks) for entry in history[:-1])
    if not was_replaced and picked + history[-1].n_failing <= history[0].n_failing:
        return None
    return (
        "With pretrain_size=0 the refits see only the picks, and the model has "
        "forgotten some or all of what initial_estimator knew. The certificate holds, "
        "but max_rounds=0, which certifies initial_estimator as it is, may do better."
    )


def _shortfall(
    problem: Problem, history: list[Round], certificate: Certificate
) -> str | None:
    target = certificate.target_risk
    if certificate.risk_bound < (_VACUOUS if target is None else 1):
        return None
    if target is not None and certificate.stop_reason == "too_few_rows":
        level = share_of(certificate.delta, certificate.n_candidates)
        return (
            f"Nothing is certified: target_risk={target} needs at least "
            f"{rows_needed(target, level)} certifying rows at this "
            f"confidence, and there are {certificate.n_samples}. Pass more rows, "
            "lower pretrain_size, or raise target_risk or delta."
        )
    remedies = ["a stronger estimator", "more rows"]
    if problem.score.threshold is not None:
        remedies.append("a larger decision_threshold")
    remedies.append(
        "max_rounds for noisy data" if target is None else "a larger target_risk"
    )
    return (
        f"{_outcome(certificate)} {_unscored(history)}Try {', '.join(remedies[:-1])} "
        f"or {remedies[-1]}. Each try on these rows is another candidate: "
        "see P2LSearch."
    )


def _outcome(certificate: Certificate) -> str:
    if certificate.target_risk is None:
        return (
            f"The bound is vacuous: {rounded_up(certificate.risk_bound)}, with "
            f"{certificate.compression_size} of {certificate.n_samples} rows picked."
        )
    method = REGIONS.get(certificate.region or "")
    return (
        f"target_risk={certificate.target_risk} was missed, so risk_bound_ is 1.0"
        + (
            f"; {method} is still certified."
            if certificate.region_threshold is not None
            else " and nothing is certified."
        )
    )


def _unscored(history: list[Round]) -> str:
    count = sum(entry.losses.count(math.inf) for entry in history)
    return (
        f"{count} picks had an infinite loss: they raised when scored, gave NaN, or "
        "had a label unknown to the model. "
        if count
        else ""
    )
