"""On one GPU: a pass beside the card's bandwidth, a large exact fit, and statgpu."""

import numpy as np

import dqr
from benchmarks import penalised
from benchmarks.peers import best_time, verdict
from benchmarks.workloads import sparse, synthetic
from dqr.blocks.block import Block
from dqr.blocks.matrix import Matrix
from dqr.engine.devices import import_cupy
from dqr.losses import check_loss
from dqr.passes.scan import ActiveRows

TAU, N_COLUMNS = 0.9, 20


def run():
    try:
        cupy = import_cupy()
    except RuntimeError as error:
        print(f"\ngpu: skipped. {error}")
        return

    def timed(function):
        def synchronised():
            result = function()
            cupy.cuda.Device().synchronize()
            return result

        synchronised()  # compiles the kernels
        return best_time(synchronised)

    # 100 million rows where they fit, which takes a card of about 60 GB.
    n = min(10**8, cupy.cuda.runtime.memGetInfo()[0] // (28 * N_COLUMNS))
    X, y = synthetic(n, N_COLUMNS, xp=cupy)
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    print(f"\ngpu: {n:,} x {N_COLUMNS} on {card}")

    seconds, model = timed(lambda: dqr.QuantileRegression(TAU).fit(X, y))
    print(
        f"  exact fit  {seconds:.3f} s, {model.n_passes_} passes, gap {model.gap_:.0e} "
        + verdict("1 s for 100 million rows on an H100", seconds < 1 and n == 10**8)
    )

    half = n // 2
    spare = cupy.empty_like(X[:half])
    copy_rate = 2 * spare.nbytes / timed(lambda: cupy.copyto(spare, X[:half]))[0]
    block = Block.of(Matrix.of(X, True), y, leverage=cupy.ones_like(y))
    request = ActiveRows(model.params_, 1e-3, 10**6)
    pass_rate = (X.nbytes + 2 * y.nbytes) / timed(lambda: ActiveRows.answer(block, [request]))[0]
    print(
        f"  one pass   {pass_rate / 1e9:.0f} GB/s of data, {pass_rate / copy_rate:.0%} of a "
        f"copy's reads and writes {verdict('50%', pass_rate >= copy_rate / 2)}"
    )

    from statgpu.linear_model import QuantileRegression as Peer

    rows = X[: 10**6], y[: 10**6]
    times = []
    for name, estimator in (("dqr", dqr.QuantileRegression), ("statgpu", Peer)):
        seconds, fitted = timed(lambda e=estimator: e(quantile=TAU, device="cuda").fit(*rows))
        residuals = rows[1] - rows[0] @ cupy.asarray(fitted.coef_) - float(fitted.intercept_)
        loss = float(np.mean(check_loss(residuals, TAU)))
        print(f"  {name:10} {seconds:.3f} s on 1 million rows, mean loss {loss:.12f}")
        times.append(seconds)
    print(f"  {times[1] / times[0]:.1f}x {verdict('10x', times[1] >= 10 * times[0])}")

    X = y = rows = spare = block = None  # the next data needs their room
    for n_rows in (10_000, 1_000_000):
        X, y = sparse(n_rows, 500, xp=cupy)
        times = []
        # Both return their coefficients on the host, so the card is idle when a time is taken.
        for name, fit in (("dqr", penalised.ours), ("statgpu", penalised.statgpu)):
            seconds, params = fit(X, y, "scad", device="cuda")
            value = penalised.objective(X.get(), y.get(), params, "scad")
            print(
                f"  {name:10} {seconds:.3f} s for SCAD on {n_rows:,} x 500, objective {value:.10f}"
            )
            times.append(seconds)
        print(f"  {times[1] / times[0]:.1f}x {verdict('10x', times[1] >= 10 * times[0])}")
