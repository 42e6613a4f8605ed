"""PyMC and Bambi models as people write them. Each function builds one."""

import numpy as np
import pymc as pm

SCHOOLS = ["Choate", "Deerfield", "Andover", "Exeter", "Hotchkiss", "Lawrence", "St Paul", "Hermon"]
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SIGMA = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
X = np.random.default_rng(2).normal(size=(20, 2))


def eight_schools(centred=False):
    with pm.Model(coords={"school": SCHOOLS}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, dims="school")
        else:
            z = pm.Normal("z", dims="school")
            theta = pm.Deterministic("theta", mu + tau * z, dims="school")
        pm.Normal(
            "y", theta, pm.Data("sigma", SIGMA, dims="school"), observed=EFFECTS, dims="school"
        )
    return model


def regression():
    with pm.Model(coords={"feature": ["age", "dose"]}) as model:
        x, y = pm.Data("x", X), pm.Data("y_data", np.zeros(len(X)))
        beta = pm.Normal("beta", 0, 1, dims="feature")
        noise = pm.HalfNormal("noise", 1, initval=0.7)
        pm.Normal("y", x @ beta, 0.2 + noise, observed=y, shape=y.shape)
    return model


def counts_and_sizes():
    """Two observed variables, of which the first shapes the second."""
    with pm.Model() as model:
        rate, share = pm.Gamma("rate", 8, 1), pm.Beta("share", 2, 2)
        visits = pm.Poisson("visits", rate, observed=np.full(8, 7))
        pm.Binomial("sales", visits, share, observed=np.full(8, 3))
    return model


def correlated():
    with pm.Model() as model:
        root, *_ = pm.LKJCholeskyCov("cov", n=2, eta=3, sd_dist=pm.LogNormal.dist(0, 0.3))
        pm.MvNormal("y", pm.Normal("mean", shape=2), chol=root, observed=np.zeros((10, 2)))
    return model


def shares():
    with pm.Model(coords={"party": ["red", "green", "blue"]}) as model:
        votes = pm.Data("counted", np.array([[3, 4, 5], [10, 2, 8]]))
        support = pm.Dirichlet("support", np.full(3, 2.0), dims="party")
        pm.Multinomial("votes", votes.sum(-1), support, observed=votes)
    return model


def ordinal():
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", [-1, 0, 1], 1.5, transform=ordered, initval=np.array([-1, 0, 1.0]))
        eta = pm.Normal("slope") * X[:, 0]
        pm.OrderedLogistic("grade", eta, cuts, observed=np.zeros(len(X), int), compute_p=False)
    return model


def autoregression():
    with pm.Model() as model:
        rho = pm.Uniform("rho", -0.8, 0.8, shape=1)
        pm.AR(
            "y", rho, pm.LogNormal("sd", 0, 0.3), init_dist=pm.Normal.dist(), observed=np.zeros(15)
        )
    return model


def censored_and_missing():
    with pm.Model() as model:
        centre, effect = pm.Normal("centre"), pm.Normal("effect")
        x = pm.Normal("x", centre, observed=np.where(np.arange(10) % 4, 0, np.nan))
        pm.Censored("y", pm.Logistic.dist(effect * x), lower=-1, upper=None, observed=np.zeros(10))
    return model


def bambi_groups():
    import bambi
    import pandas

    table = pandas.DataFrame({"y": X[:, 1], "x": X[:, 0], "site": np.repeat(list("abcd"), 5)})
    spread = bambi.Prior("Normal", mu=0, sigma=bambi.Prior("HalfNormal", sigma=0.5))
    priors = {"1|site": spread, "sigma": bambi.Prior("Gamma", alpha=6, beta=6)}
    return bambi.Model("y ~ x + (1|site)", table, priors=priors)


def change_point():
    with pm.Model() as model:
        year = pm.DiscreteUniform("year", 1, 5)
        rates = pm.Gamma("rates", [4, 8], 2)
        pm.Poisson("y", pm.math.where(np.arange(6) < year, rates[0], rates[1]), observed=np.ones(6))
    return model


def rate_for_scale(mended=False):
    """Wrong on purpose: NumPy's exponential takes a scale, and the density a rate."""
    with pm.Model() as model:
        pm.CustomDist(
            "wait",
            pm.LogNormal("rate", 0.5, 0.5),
            logp=lambda value, rate: pm.math.log(rate) - rate * value,
            random=lambda rate, rng, size: rng.exponential(1 / rate if mended else rate, size),
            observed=np.ones(5),
        )
    return model


RIGHT = {
    "eight schools, dims": eight_schools,
    "regression, pm.Data": regression,
    "two observed variables": counts_and_sizes,
    "LKJ and MvNormal": correlated,
    "Dirichlet and multinomial": shares,
    "ordered cut points": ordinal,
    "pm.AR": autoregression,
    "censored, with missing values": censored_and_missing,
    "Bambi, group effects": bambi_groups,
}
WRONG = {"centred eight schools": lambda: eight_schools(centred=True)}
FAULTY = {"CustomDist, rate for scale": rate_for_scale}
