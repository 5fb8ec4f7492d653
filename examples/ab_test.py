"""An A/B test on latency, with many requests per user, on a local cluster.

The data is simulated. A new cache makes most requests faster and the slowest ones slower, which
a test of means would blur. Users differ, so the errors must be clustered by user.
"""

import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

import dqr

N_USERS, N_DAYS, REQUESTS_A_DAY = 4_000, 10, 100_000


def requests_on(day):
    """Each user's requests are spread over all the days, and so over all the partitions."""
    users, rng = np.random.default_rng(0), np.random.default_rng([1, day])
    treated, mobile = users.random((2, N_USERS)) < [[0.5], [0.4]]
    slowness = users.lognormal(0, 0.3, N_USERS)

    user = rng.integers(N_USERS, size=REQUESTS_A_DAY)
    latency = rng.gamma(4, 25, len(user)) * slowness[user] * (1 + 0.4 * mobile[user])
    cache_effect = np.where(rng.random(len(user)) < 0.1, 2.0, 0.85)
    return pd.DataFrame(
        {
            "user": np.char.add("u", user.astype(str)),
            "new_cache": treated[user],
            "mobile": mobile[user],
            "latency_ms": latency * np.where(treated[user], cache_effect, 1),
        }
    )


def main(picture="ab_test.png"):
    with Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0"):
        model = dqr.QuantileRegression(
            [0.1, 0.25, 0.5, 0.75, 0.85, 0.9, 0.95, 0.98],
            formula="latency_ms ~ new_cache + mobile",
            inference="auto",
        ).fit(dd.from_map(requests_on, range(N_DAYS)), groups="user")

    print(model.summary())
    test = model.wald_test("new_cache", equal_across_quantiles=True)
    print(f"\nThe same effect at every quantile? F = {test.statistic:.0f}, p = {test.pvalue:.2g}")
    model.plot(["new_cache", "mobile"]).savefig(picture, dpi=130)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    main(*sys.argv[1:])
