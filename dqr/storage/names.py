"""Every type that a model file can hold, under the name that it has there.

These names, and the names of the records' fields, are the file format. A class may move or be
renamed. A new field needs a default, and a renamed one needs a `Codec` that keeps the old name.
"""

from scipy.optimize import LinearConstraint
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from dqr.data.designs import Design, Factor, Numbers, Responses, WholeArray
from dqr.data.estimable import Aliasing, Unidentified
from dqr.data.layouts import Layout
from dqr.inference.conformal import Calibration
from dqr.inference.covariance import Covariance
from dqr.inference.methods import Bootstrap, Sandwich
from dqr.kernel.features import ExtraVariance, KernelCurves, Nystrom
from dqr.losses import Check
from dqr.many.fits import Fits
from dqr.passes.evaluate import Linear, WithEffects
from dqr.storage.codec import Codec, record
from dqr.storage.fitted_models import ESTIMATOR
from dqr.storage.formulas import ABSORBED, FORMULA_TERMS, RESPONSE
from dqr.storage.values import VALUES

CODECS: dict[str, Codec] = {
    **VALUES,
    "estimator": ESTIMATOR,
    # Options
    "sandwich": record(Sandwich),
    "bootstrap": record(Bootstrap),
    "linear constraint": record(LinearConstraint),
    "k-fold": record(KFold),
    "group k-fold": record(GroupKFold),
    "time series split": record(TimeSeriesSplit),
    # Designs
    "design": record(Design),
    "whole array": record(WholeArray),
    "numbers": record(Numbers),
    "factor": record(Factor),
    "formula terms": FORMULA_TERMS,
    "response": RESPONSE,
    "responses": record(Responses),
    "absorbed": ABSORBED,
    # Fits
    "linear": record(Linear),
    "with effects": record(WithEffects),
    "kernel curves": record(KernelCurves),
    "extra variance": record(ExtraVariance),
    "nystrom": record(Nystrom),
    "check loss": record(Check),
    "covariance": record(Covariance),
    "aliasing": record(Aliasing),
    "unidentified": record(Unidentified),
    "fits": record(Fits),
    "layout": record(Layout),
    "calibration": record(Calibration),
}
