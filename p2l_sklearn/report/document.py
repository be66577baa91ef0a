"""What the filed report says, whatever its markup."""

from typing import TYPE_CHECKING

from p2l_sklearn.certificate import Certificate
from p2l_sklearn.report import layout
from p2l_sklearn.report.claim import CertifiedClaim, metric_of
from p2l_sklearn.report.context import Context
from p2l_sklearn.report.markup import Block, Bullets, Code, Heading, Paragraph, Table
from p2l_sklearn.report.names import quoted

if TYPE_CHECKING:
    from p2l_sklearn.report.report import Report

_METHOD = (
    "The model was fitted by Pick-to-Learn: on the pretraining rows, and on some "
    "certifying rows that it picked. Each metric is computed on the certifying rows "
    "as on a test set, with each pick that influenced the model counted at its worst. "
    "Only the bounds are certified."
)


def blocks(report: "Report") -> list[Block]:
    """Return the document, from its title to the versions."""
    context, fit = report.context, report.certificate
    return [
        Heading("Certified report", 1),
        Paragraph(_METHOD),
        Heading("Claims"),
        *layout.summary(report),
        Heading("The claims in words"),
        Paragraph(layout.heading(report)),
        Bullets([sentence(claim) for claim in report.claims]),
        Heading("Rows"),
        _rows(context, fit),
        *_confusion(context),
        *_model(context),
        *_certificate(context, fit),
        Heading("What the claims rest on"),
        Paragraph(
            "No software can check these. The author of the report must ensure them."
        ),
        Bullets(_owed(report)),
        Heading("Versions"),
        Paragraph("The fit was made with these."),
        Table([("Package", "Version"), *fit.versions.items()]),
    ]


def sentence(claim: CertifiedClaim) -> str:
    """State one claim."""
    where = [] if claim.subgroup is None else [f"in subgroup {quoted(claim.subgroup)}"]
    where += ["at the given prevalence"] * bool(claim.prevalence)
    subject = ", ".join([*where, metric_of(claim).wording])
    side = "at least" if claim.side == "lower" else "at most"
    text = f"{subject[0].upper()}{subject[1:]} is {side} {layout.number(claim)}."
    return text + " There are too few rows to say more." * bool(claim.rows_needed)


def _rows(context: Context | None, fit: Certificate) -> Table:
    facts: dict[str, object] = {"Compression set": fit.compression_size}
    if context:
        facts = {
            "All rows": context.n_rows,
            "Pretraining rows": context.n_pretraining,
            f"Certifying {fit.unit}s": context.n_certifying,
            "Picks that influenced the model": context.n_influential,
        } | facts
    facts["Fingerprint of X and y"] = fit.fingerprint
    return Table([("", ""), *((name, str(value)) for name, value in facts.items())])


def _confusion(context: Context | None) -> list[Block]:
    if not (context and context.confusion):
        return []
    return [
        Heading("Confusion counts"),
        Paragraph(
            "These are the certifying rows. The picks that influenced the model stand "
            "apart, since its answers on them are no test."
        ),
        Table([list(map(str, row)) for row in context.confusion]),
    ]


def _model(context: Context | None) -> list[Block]:
    if context is None:
        return [Heading("Model"), Paragraph("This report does not describe its model.")]
    return [
        Heading("Model"),
        Paragraph(f"{context.decision_rule} The fit's loss is the {context.loss}."),
        Code(context.model),
        Table([("Setting", "Value"), *context.settings]),
    ]


def _certificate(context: Context | None, fit: Certificate) -> list[Block]:
    if context and not context.is_own_rule:  # Then it is about other decisions.
        return []
    return [
        Heading("The fit's own certificate"),
        Paragraph("It has a confidence of its own, apart from that of the claims."),
        Paragraph(str(fit)),
    ]


def _owed(report: "Report") -> list[str]:
    claims = report.claims
    owed = [
        f"The {report.certificate.unit}s were drawn independently, from the "
        "distribution that the model will meet.",
        "No setting, seed, preprocessing or initial model was chosen by looking at the "
        "certifying rows, and no other fit was tried, except within a search that the "
        "certificate counts.",
        "The metrics and all their arguments were fixed before any report was seen.",
    ]
    if any(claim.subgroup is not None for claim in claims):
        owed.append(
            "Each subgroup is a fixed function of the row, and never of the model or "
            "of other rows."
        )
    if any(claim.prevalence for claim in claims):
        owed.append(
            "Each class looks the same at the given prevalence as it does here."
        )
    if (context := report.context) and not (context.is_own_rule or context.cut_off):
        owed.append(
            "No certifying row shaped the function that makes the decisions, not even "
            "a pick, and it decides each row from that row alone."
        )
    owed += [duty for claim in claims for duty in metric_of(claim).owed]
    return list(dict.fromkeys(owed))
