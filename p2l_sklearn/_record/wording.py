"""A certificate in words and as HTML. Every figure shown is rounded up."""

from decimal import ROUND_CEILING, Context, Decimal
from html import escape

from p2l_sklearn._record.record import REGIONS, STOP_REASONS, Record


def rounded_up(value: float) -> str:
    """Write a number to four significant digits, never below its value."""
    digits = Context(prec=4, rounding=ROUND_CEILING).normalize(Decimal(repr(value)))
    return repr(float(digits)).removesuffix(".0")


def as_text(certificate: Record) -> str:
    """Say which claim holds, and what it rests on."""
    uses = _uses_of_picks(certificate)
    counted = f"counted: {uses}" if uses else "picked"
    basis = f"{_count(certificate)} {counted}; {certificate.bound} bound"
    if certificate.n_candidates > 1:
        basis += f"; chosen among {certificate.n_candidates} candidates"
    return " ".join([_claims(certificate), f"({basis}.)", *_caveats(certificate)])


def as_html(certificate: Record) -> str:
    """Render a small card."""
    count, uses = _count(certificate), _uses_of_picks(certificate)
    facts = {"Counted": f"{count}: {uses}"} if uses else {"Picks": count}
    facts |= {
        "Bound": certificate.bound,
        "Candidates": str(certificate.n_candidates),
        "Stopped because": STOP_REASONS[certificate.stop_reason],
    }
    rows = "".join(
        f'<tr><th style="text-align:left;padding-right:1em">{name}</th>'
        f'<td style="text-align:left">{escape(value)}</td></tr>'
        for name, value in facts.items()
    )
    caveats = "".join(f"<p><b>{escape(text)}</b></p>" for text in _caveats(certificate))
    return (
        '<div style="border:1px solid #8888;border-radius:6px;padding:.8em 1em;'
        'max-width:36em;font-family:sans-serif"><b>Pick-to-Learn certificate</b>'
        f"<p>{escape(_claims(certificate))}</p>{caveats}<table>{rows}</table></div>"
    )


def subject(certificate: Record) -> str:
    """Name the new row that the bounds are about."""
    label = certificate.target_class
    if certificate.unit == "group":
        given = "" if label is None else f", if it is of class {label!r},"
        return f"a random row of a new group{given}"
    return "a new row" if label is None else f"a new row of class {label!r}"


def _count(certificate: Record) -> str:
    k, n = certificate.compression_size, certificate.n_samples
    return f"{k} of {n} certifying {certificate.unit}s"


def _uses_of_picks(certificate: Record) -> str | None:
    """Say how many picks were trained on and why the others count, if that is known."""
    trained, size = certificate.n_trained, certificate.compression_size
    if trained is None:
        return None
    if certificate.target_risk is not None:
        # A target fixes the number of picks, so they need not have failed.
        others = {"ranked worst by the final model": size - trained}
    else:
        # A budget is spent on failing and passing rows alike, even if a refit raises.
        unused = max((certificate.pick_budget or 0) - trained, 0)
        others = {
            "picked for a refit that raised": unused,
            "merely failed": size - trained - unused,
        }
    parts = [f"{count} {words}" for words, count in others.items() if count]
    return ", ".join([f"{trained} trained on", *parts])


def _caveats(certificate: Record) -> list[str]:
    return [f"Caveat: {text}" for text in certificate.caveats]


def _claims(certificate: Record) -> str:
    claims = []
    if certificate.risk_bound < 1:
        claims.append(
            f"{subject(certificate)} {certificate.failure} with probability at most "
            f"{rounded_up(certificate.risk_bound)}"
        )
    if region := _region_claim(certificate):
        claims.append(region)
    statement = (
        f"With confidence {confidence(certificate.delta)}, {', and '.join(claims)}."
        if claims
        else "Nothing is certified."
    )
    return " ".join(filter(None, [_verdict(certificate), statement, certificate.note]))


def _region_claim(certificate: Record) -> str | None:
    bound, threshold = certificate.miscoverage_bound, certificate.region_threshold
    if bound is None or threshold is None or bound >= 1:
        return None
    where = REGIONS[certificate.region or ""]
    if certificate.region == "interval" and certificate.risk_bound == 1:
        where += f" (±{rounded_up(threshold)})"
    if certificate.risk_bound == bound:
        return f"the same bound holds for the truth lying outside {where}"
    truth = (
        "the truth"
        if certificate.unit == "row"
        else f"the truth for {subject(certificate)}"
    )
    return f"{truth} lies outside {where} with probability at most {rounded_up(bound)}"


def _verdict(certificate: Record) -> str | None:
    target = certificate.target_risk
    if target is None:
        return None
    if certificate.risk_bound <= target:
        return f"The target risk of {target} is met."
    if certificate.compression_size == 0:
        return f"There are too few certifying rows for the target risk of {target}."
    if certificate.last_pick_passes:
        return f"The target risk of {target} is missed once the search is charged for."
    return (
        f"The target risk of {target} is missed: the risk of predict is not certified."
    )


def confidence(delta: float) -> str:
    """Write 1 - delta, never above its value."""
    exact = Decimal(repr(delta))
    if len(f"{exact:f}") > 8:
        return f"1 - {rounded_up(delta)}"
    return f"{((1 - exact) * 100).normalize():f}%"
