"""The refusal that all exports share."""


def refusal(cause: str, remedy: str) -> ValueError:
    """Return the error for a model whose export would make other decisions."""
    return ValueError(
        f"The model can't be exported: {cause}. {remedy}, or pickle the fitted model "
        "itself and serve it where p2l_sklearn is installed."
    )
