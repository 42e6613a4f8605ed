"""The words for faults, and for the coordinates and regions of the data in which they lie."""

from collections.abc import Sequence

from sbival.core.findings import Finding
from sbival.core.formatting import listed
from sbival.core.records import BUILT_IN_TITLES
from sbival.diagnostics.data.summaries import Coordinate
from sbival.diagnostics.ranks.values import Chance
from sbival.explain.findings.faults import Condition, Fault

_WRONG_FEATURES = {
    "given": "{0} has the wrong shape, beyond what the tolerated errors could cause.",
    "neighbours": "The posterior has the wrong shape: the truth and the draws crowd in different "
    "places.",
    "product": "The correlation of {0} and {1} is wrong.",
    "ring": "The joint posterior of {0} and {1} has the wrong shape, as if a ring or a hole were "
    "lost or added.",
    "bend": "The joint posterior of {0} and {1} has the wrong bend.",
    "funnel": "The joint posterior of {0} and {1} has the wrong bend or funnel.",
    "radial": "The other parameters' spread grows with {0} in the wrong way, as in a funnel.",
    "own skew": "The draws are more skewed, or less, than the posterior.",
    "own bend": "The draws are more bent, or less, than the posterior.",
}
_WRONG_ALONG = {
    "product": "The correlation of {0} and {1} is wrong",
    "sum": "The parameters are biased",
    "radius": "The posterior's spread is wrong",
}


def two_digits(value: float) -> str:
    """The absolute value to two significant digits, without an exponent if it can be avoided."""
    return f"{float(f'{abs(value):.2g}'):,.12g}"


def capitalised(clause: str) -> str:
    """The clause with a capital first letter. Names further on keep their case."""
    return clause[0].upper() + clause[1:]


def label(coordinate: Coordinate) -> str:
    """What the report calls a coordinate."""
    if coordinate.factors:
        return f"the standardised product of {' and '.join(map(label, coordinate.factors))}"
    if coordinate.statistic is None:
        return coordinate.of[0] if coordinate.of else "the data"
    along = "" if coordinate.axis is None else f" along axis {coordinate.axis}"
    return f"the {coordinate.statistic} of {' and '.join(coordinate.of)}{along}"


def rule(where: Sequence[Condition]) -> str:
    """The conditions of a region, as a clause that follows "where"."""
    return " and ".join(
        f"{label(coordinate)} is {' or '.join(_span(*span) for span in spans)}"
        for coordinate, spans in where
    )


def _span(low: float | None, high: float | None) -> str:
    # Adding zero drops the sign of a negative zero, and 15 digits spare a large count its exponent.
    start, end = (f"{(bound or 0) + 0.0:.15g}" for bound in (low, high))
    if low is None or high is None:
        return f"at most {end}" if low is None else f"above {start}"
    return start if low == high else f"between {start} and {end}"


def finding(fault: Fault) -> Finding:
    """The fault as it stands in a diagnosis."""
    sentence = {"quantity": _of_quantity, "parameters": _of_parameters, "feature": _of_feature}
    return Finding(fault.kind, sentence[fault.scope](fault), fault.quantities, fault.size)


def problem(fault: Fault) -> str:
    """The fault of one quantity, for that quantity's line in the table."""
    return _predicate(fault)[1]


def in_region(fault: Fault) -> str:
    """What is wrong inside the fault's region, as a clause."""
    both, level = " and ".join(fault.quantities), "high" if fault.is_excess else "low"
    if fault.chance:
        return f"{both} {_probabilities(fault.chance)}"
    if fault.scope == "quantity":
        return f"{both} is {_bias_or_spread(fault)}"
    match fault.feature:
        case "product":
            return f"the correlation of {both} is too {level}"
        case "sum":
            return f"the parameters are biased {level}"
        case "radius":
            return f"the posterior is too {'wide' if fault.is_excess else 'narrow'}"
    return f"the posterior{f' of {both}' * bool(both)} has the wrong shape"


def _bias_or_spread(fault: Fault) -> str:
    assert fault.size is not None
    size, over = fault.size, "over " if fault.is_bound else ""
    if fault.kind in ("bias", "data_dependent_bias"):
        return f"biased {'high' if size > 0 else 'low'} by {over}{two_digits(size)} posterior sd"
    if size < 0.01:
        return "over 99% too narrow"
    percent = f"{100 * abs(size - 1):.0f}" if size < 2 else two_digits(100 * (size - 1))
    return f"{over}{percent}% too {'narrow' if size < 1 else 'wide'}"


def _probabilities(chance: Chance) -> str:
    if not chance.z:
        return "has wrong probabilities for its values"
    figures = (
        f"a mean probability of {chance.stated:.1%}, but is the truth in {chance.observed:.1%}"
    )
    if chance.value is None:
        word = "over" if chance.z > 0 else "under"
        return f"is {word}confident: its likeliest value gets {figures} of the simulations"
    how = "often" if chance.z > 0 else "seldom"
    return f"is drawn as {chance.value} too {how}: that value gets {figures} of the simulations"


def _predicate(fault: Fault) -> tuple[str, str]:
    """What follows a quantity's name: "is " where the sentence needs it, and the rest."""
    if fault.chance:
        place = f" where {rule(fault.where)}" if fault.where else ""
        trend = f", in a way that depends on {label(fault.along)}" if fault.along else ""
        return "", f"{_probabilities(fault.chance)}{place}{trend}"
    if fault.where:
        return "is ", f"{_bias_or_spread(fault)} where {rule(fault.where)}"
    match fault.kind, fault.along:
        case "data_dependent_bias", None:
            by = f", by about {two_digits(fault.size)} posterior sd," if fault.size else ""
            return "is ", f"biased{by} in a direction that depends on the data"
        case "data_dependent_bias", Coordinate() as along:
            return "is ", f"biased in a way that depends on {label(along)}"
        case "data_dependent_spread", Coordinate() as along:
            return "", f"has a spread that is wrong in a way that depends on {label(along)}"
        case "skew", _:
            return "", "has the wrong skew"
        case "ignores_data", _:
            return "", "ignores the data"
        case "outside_prior", _:
            percent = two_digits(100 * (fault.size or 0))
            return "", f"has {percent}% of its draws beyond the edge of its prior"
    return "is ", _bias_or_spread(fault)


def _of_quantity(fault: Fault) -> str:
    name, *others = fault.quantities
    text = f"{name} {''.join(_predicate(fault))}"
    if fault.where and not fault.chance:
        error = "bias" if fault.kind == "data_dependent_bias" else "error in spread"
        text += f": its {error} depends on the data"
    return f"{text}." + f" The same kind of fault shows in {listed(others, 4)}." * bool(others)


def _of_parameters(fault: Fault) -> str:
    match fault.kind:
        case "too_narrow" | "too_wide":
            return f"The posterior is {_bias_or_spread(fault)}, on average over its parameters."
        case "bias":
            size = two_digits(fault.size or 0)
            return f"The parameters are biased by about {size} posterior sd (root mean square)."
        case "data_dependent_bias":
            pull = f"pulled too {'much' if fault.is_excess else 'little'} to the prior's centre"
            return f"The bias depends on the data: estimates are {pull}."
        case "skew":
            return "The parameters have the wrong skew."
        case "correlation" if fault.only_jointly:
            return "Marginals fine, correlations wrong."
        case "correlation":
            return "The correlations are wrong."
        case "ignores_data":
            return "The sampler ignores the data: its draws look alike for every data set."
    titles = listed((BUILT_IN_TITLES.get(name, name) for name in fault.quantities), 4)
    return (
        f"The cause is unclear: {'no single parameter is rejected, but ' * fault.only_jointly}"
        f"these fail their tests: {titles}. No bias, spread or correlation accounts for it. See "
        "report.plot()."
    )


def _of_feature(fault: Fault) -> str:
    feature, names = fault.feature or "", fault.quantities
    if fault.where:
        return f"Where {rule(fault.where)}, {in_region(fault)}."
    if fault.along:
        wrong = _WRONG_ALONG.get(feature, "The posterior's shape is wrong").format(*names)
        return f"{wrong} in a way that depends on {label(fault.along)}."
    return _WRONG_FEATURES.get(feature, "The joint posterior has the wrong shape.").format(*names)
