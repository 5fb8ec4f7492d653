"""Errors for many small fits, from the weighted bootstrap in the compiled loop."""

from typing import NamedTuple, Self

import numpy as np

from dqr.blocks.block import Block
from dqr.blocks.resampling import Resampler
from dqr.inference import limits, serial
from dqr.inference.estimates import Estimates, tail_of
from dqr.many.fits import Fits
from dqr.solvers.small_fits import fit_small
from dqr.typing import Floats, Indices, Mask

_AT_ONCE = 256  # responses, whose replicates are held together
_NOISE = 1e-12  # of the size of y


class Replication(NamedTuple):
    block: Block
    X: Floats  # transposed
    W: Floats  # a row for each replicate
    taus: Floats
    effective: Floats  # by column, as a share of the rows; so is `support`
    support: Floats
    units: Floats  # how far each coefficient moves when the fit at its rows moves by 1
    checks_order: bool

    @classmethod
    def of(
        cls, block: Block, X: Floats, taus: Floats, n_replicates: int, seed: int, checks_order: bool
    ) -> Self:
        resampler, w = Resampler.of("weighted", seed), block.weights()
        W = w * resampler.weights(resampler.units(block), resampler.keys(range(n_replicates)))
        influence = np.linalg.pinv((X * np.sqrt(w)).T) * np.sqrt(w)
        parts, n = influence**2, block.n_rows
        effective = parts.sum(axis=1) ** 2 / (parts**2).sum(axis=1) / n
        units = np.sqrt(n * parts.sum(axis=1))
        return cls(block, X, W, taus, effective, (X != 0).mean(axis=1), units, checks_order)

    def add_errors(self, fits: Fits, Y: Floats, kept: Indices) -> Mask:
        """Returns the fits that need the general method: for tied y, or rows in time order."""
        is_open, done = np.zeros(Y.shape[1], dtype=bool), np.flatnonzero(fits.converged)
        for start in range(0, len(done), _AT_ONCE):
            some = done[start : start + _AT_ONCE]
            params = fits.params[some][..., kept]
            errors, is_open[some] = self._errors(params, Y[:, some], fits.n_rows[some])
            fits.errors[np.ix_(some, range(len(self.taus)), kept)] = errors
        n_spare = fits.n_rows * np.minimum(self.taus, 1 - self.taus).min() - len(self.X)
        for j in done[~is_open[done]].tolist():
            if warnings := limits.size_warnings(n_spare[j], None, "intervals"):
                fits.notes[j] = warnings[0]
        for j in done.tolist() if self.checks_order else ():
            block = self.block._replace(y=Y[:, j])
            block = block.take(np.flatnonzero(~np.isnan(block.y)))
            noise = np.full(len(self.taus), _NOISE * np.abs(block.y).max())
            is_open[j] |= serial.order_of(block, fits.params[j], noise).alike
        return is_open

    def _errors(self, params: Floats, Y: Floats, n_rows: Indices) -> tuple[Floats, Mask]:
        n_replicates, shape = len(self.W), params.shape
        found = fit_small(self.X, Y, self.W, self.taus)
        deviations = found.params.reshape(len(params), n_replicates, -1) - params.reshape(
            len(params), 1, -1
        )
        deviations = np.nan_to_num(deviations.swapaxes(0, 1).reshape(n_replicates, -1))
        tails, n = np.minimum(self.taus, 1 - self.taus)[:, None], n_rows[:, None, None]
        df = np.clip(n - len(self.X), 1, n_replicates - 1)
        df = np.minimum(df, limits.percentile_df(tails, n * self.effective))
        stderr = deviations.std(axis=0, ddof=1).reshape(shape)
        stderr[np.broadcast_to(limits.are_too_few(tails, n * self.support), shape)] = np.nan
        sizes = np.nanmax(np.abs(Y), axis=0)[:, None, None]
        rounding = np.broadcast_to(_NOISE * sizes * self.units, shape).ravel()
        none = np.zeros(params.size)
        each = Estimates(
            params.ravel(), stderr.ravel(), df.ravel(), deviations, rounding, none, none
        )
        errors = [each.stderr, each.pvalues(), *each.intervals(each.multiples(tail_of(0.95))).T]
        is_stuck = np.subtract(*np.quantile(deviations, [0.75, 0.25], axis=0)) <= rounding
        is_open = (is_stuck.reshape(shape) & ~np.isnan(stderr)).any(axis=(1, 2))
        is_open |= ~found.is_certified.reshape(len(params), -1).all(axis=1)
        return np.transpose(errors).reshape(*shape, -1), is_open
