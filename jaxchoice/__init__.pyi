from . import datasets as datasets
from .data.choices import ChoiceData as ChoiceData
from .data.observations import Observations as Observations
from .engine.objectives import Blend as Blend
from .engine.objectives import HitRate as HitRate
from .errors import ChoiceError as ChoiceError
from .errors import ChoiceWarning as ChoiceWarning
from .models.logit import Logit as Logit
from .results.fit import Fit as Fit
from .studies.bootstrap import bootstrap as bootstrap
from .studies.fit_or_hit import fit_or_hit as fit_or_hit
from .studies.frontier import frontier as frontier
from .studies.holdout import cross_validate as cross_validate
from .studies.holdout import holdout as holdout

__version__: str
