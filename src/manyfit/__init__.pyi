# The public names. Each is imported when first used, which keeps `import manyfit` quick.

from . import datasets as datasets
from . import extend as extend
from . import inference as inference
from . import scenarios as scenarios
from .api.comparison import compare as compare
from .api.fitting import fit as fit
from .api.power import sample_size as sample_size
from .api.resampling import bootstrap as bootstrap
from .api.resampling import permutation_test as permutation_test
from .api.result import FitWarning as FitWarning
from .api.result import Result as Result
from .api.study import Study as Study
from .api.study import StudyResults as StudyResults
from .api.study import load_study as load_study
from .core.data import Data as Data
from .core.data import Fit as Fit
from .core.each import each as each
from .core.estimate import Estimate as Estimate
from .core.status import Status as Status
from .estimators.bayes.biwls import BIWLS as BIWLS
from .estimators.bayes.bwls import BWLS as BWLS
from .estimators.contract import Estimator as Estimator
from .estimators.glm.firth import Firth as Firth
from .estimators.glm.iwls import GLM as GLM
from .estimators.glm.iwls import IWLS as IWLS
from .estimators.glm.ols import OLS as OLS
from .estimators.glm.wls import WLS as WLS
from .estimators.measurement_error.calibration import Calibration as Calibration
from .estimators.measurement_error.calibration import Naive as Naive
from .estimators.measurement_error.corrected_score import CorrectedScore as CorrectedScore
from .estimators.measurement_error.quasi_likelihood import QuasiLikelihood as QuasiLikelihood
from .estimators.measurement_error.simex import SIMEX as SIMEX
from .estimators.mle import MLE as MLE
from .estimators.robust.lad import LAD as LAD
from .estimators.robust.m_estimate import Robust as Robust
from .estimators.robust.residual_weighted import ResidualWLS as ResidualWLS
from .estimators.shrinkage.one_step import GLMRidge as GLMRidge
from .estimators.shrinkage.one_step import KibriaLukman as KibriaLukman
from .estimators.shrinkage.one_step import Liu as Liu
from .estimators.shrinkage.one_step import Shrinkage as Shrinkage
from .estimators.shrinkage.penalised import PenalisedGLM as PenalisedGLM
from .estimators.shrinkage.ridge import Ridge as Ridge
from .estimators.shrinkage.robust_ridge import RidgeM as RidgeM
from .estimators.shrinkage.robust_ridge import RobustRidge as RobustRidge
from .estimators.shrinkage.robust_ridge import WeightedRidge as WeightedRidge
from .estimators.sparse.best_subset import BestSubset as BestSubset
from .estimators.sparse.elastic_net import ElasticNet as ElasticNet
from .estimators.transformed.boxcox import BoxCox as BoxCox
from .estimators.transformed.lognormal import LogNormal as LogNormal
from .families.base import Family as Family
from .families.links import Link as Link
from .inference.support import support_recovery as support_recovery
from .report.support_plot import plot_support as plot_support

__version__: str
__all__: list[str]
