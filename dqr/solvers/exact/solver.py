"""From problems to certified optima, by one of two routes.

By rows, for data with many: fit a sample (`start`), close in by Newton passes, and solve on the
rows near the fit (`active_rows`). If ties leave no narrow set of those, go on by
`importance_sampling`.

By columns, if the client can hold all rows of the columns in use: `working_set`. That suits a
penalty that selects few of very many columns, and a sparse design with hundreds of them.
"""

from collections.abc import Sequence
from functools import partial
from itertools import compress

from dqr.engine.dataset import Dataset
from dqr.engine.threads import thread_map
from dqr.engine.waves import waves
from dqr.solvers import tuning
from dqr.solvers.batch import Steps, run_batch
from dqr.solvers.exact import interpolation, working_set
from dqr.solvers.exact.active_rows import active_row_passes, newton_passes
from dqr.solvers.exact.importance_sampling import importance_rounds
from dqr.solvers.exact.start import Start, fit_sample
from dqr.solvers.problem import Problem, Solution
from dqr.solvers.sample import Sample
from dqr.solvers.summary import Columns, add_sample, summarise_and_sample
from dqr.typing import Floats

TOL = 1e-10
GROUP_TOL = 1e-8  # cones lose digits near their boundary
MAX_ITER = 50


def pose(
    data: Dataset,
    columns: Columns,
    taus: Sequence[float],
    tol: float,
    seed: int,
    starts: Floats | None = None,
) -> tuple[list[Problem], Sample]:
    """Summarise the data, and make a problem without a penalty for each quantile."""
    summary, sample = summarise_and_sample(data, columns, min(min(taus), 1 - max(taus)), seed)
    firsts = [None] * len(taus) if starts is None else starts
    pairs = zip(taus, firsts, strict=True)
    return [Problem(tau, summary, tol, None, start, seed) for tau, start in pairs], sample


def solve(
    data: Dataset, problems: Sequence[Problem], max_iter: int, sample: Sample | None = None
) -> list[Solution]:
    """Solve problems that share a data set.

    Order them by falling alpha, because each starts from the previous fit at its quantile.
    """
    solutions = _by_best_route(data, problems, max_iter, sample)
    for problem, solution in zip(problems, solutions, strict=True):
        solution.params = problem.without_rounding(solution.params)
    return solutions


def _by_best_route(
    data: Dataset, problems: Sequence[Problem], max_iter: int, sample: Sample | None
) -> list[Solution]:
    summary, penalty = problems[0].summary, problems[0].penalty
    n, p = summary.moments.n_rows, len(summary.mean)
    selects = any(problem.penalty_or_zero.strengths.any() for problem in problems)
    if penalty is not None and not tuning.is_tall(n, p, selects):
        return working_set.solve(data, problems, max_iter)
    if tuning.solves_sparse(n, p, summary.n_bytes):
        solutions = working_set.solve(data, problems, max_iter)
        if all(solution.converged for solution in solutions):
            return solutions  # otherwise the route by rows gets its turn
    if sample is None:
        tail = min(problem.tail for problem in problems)
        summary, sample = add_sample(data, summary, tail, problems[0].seed)
        problems = [problem._replace(summary=summary) for problem in problems]
    is_anchor = interpolation.choose_anchors(problems)
    anchors, kept = begin(list(compress(problems, is_anchor)), sample)
    if is_anchor.all():
        del sample  # which may be large
        return _finish(data, anchors, kept, max_iter)
    first, rest = _finish(data, anchors, kept, max_iter), list(compress(problems, ~is_anchor))
    starts = interpolation.interpolate(anchors, rest, kept) or begin(rest, sample)[0]
    second = _finish(data, starts, kept, max_iter)
    return [(first if is_first else second).pop(0) for is_first in is_anchor]


def begin(problems: Sequence[Problem], sample: Sample) -> tuple[list[Start], Sample]:
    """Fit the sample. Of a large one, only the part that later stages need is returned."""
    summary, problems = problems[0].summary, _sharing(problems)
    if problems[0].penalty is None:
        # Large samples take turns, since each is copied, and use the threads inside their solves.
        each = thread_map if summary.passes_are_cheap else map
        starts = list(each(partial(fit_sample, sample=sample), problems))
    else:
        starts, last = [], dict[float, Floats]()
        for problem in problems:
            first = last.get(problem.tau) if problem.start is None else problem.start
            start = fit_sample(
                problem.convex._replace(start=first), sample, problem.start is not None
            )
            last[problem.tau] = start.solution.params
            if not problem.is_convex:
                start = fit_sample(problem._replace(start=start.solution.params), sample, False)
            starts.append(start)
    if any(start.guess for start in starts):
        sample = sample.thin(tuning.kept_sample_rows(summary.moments.n_rows, len(summary.mean)))
    return starts, sample


def steps(start: Start, sample: Sample, may_give_up: bool = False) -> Steps:
    """The passes that take the sample's fit to the optimum of all rows."""
    problem, solution, guess = start
    if guess is None:
        return
    n, capacity = problem.summary.moments.n_rows, tuning.capacity_of(problem)
    is_first_try = solution.n_iter == 0  # a fit that stalled goes straight to importance sampling
    if is_first_try and tuning.ties_can_be_active(guess.n_tied, n, capacity):
        guess = yield from newton_passes(problem, guess, sample, solution)
        yield from active_row_passes(problem, guess, sample, solution)
    if not solution.converged:
        yield from importance_rounds(problem, sample, guess.scale, solution, may_give_up)


def _finish(data: Dataset, starts: list[Start], sample: Sample, max_iter: int) -> list[Solution]:
    """In waves that fit the client. Problems that stall there go again, with more room each."""
    solutions = [start.solution for start in starts]
    most = tuning.problems_at_once(starts[0].problem.summary)
    while starts := [start for start in starts if _may_go_on(start, max_iter)]:
        for wave in waves(starts, most := min(most, len(starts))):
            problems = _sharing([start.problem for start in wave])
            posed = [start._replace(problem=p) for start, p in zip(wave, problems, strict=True)]
            solvers = [(steps(start, sample, most > 1), start.solution) for start in posed]
            run_batch(data, solvers, max_iter)
        if most <= 1:
            break
        most //= 4
    return solutions


def _sharing(problems: Sequence[Problem]) -> list[Problem]:
    return [problem._replace(n_problems=len(problems)) for problem in problems]


def _may_go_on(start: Start, max_iter: int) -> bool:
    _, solution, guess = start
    return guess is not None and not solution.converged and solution.n_iter < max_iter
