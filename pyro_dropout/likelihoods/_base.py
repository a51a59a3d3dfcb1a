"""What every likelihood offers."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor

import pyro_dropout.likelihoods._derived as _derived
from pyro_dropout._core.checks import check_choice, check_count
from pyro_dropout._core.moments import Moments, panel_points, refuse_mcmc
from pyro_dropout._core.params import Restarting, assign
from pyro_dropout._core.protocols import Curvature
from pyro_dropout._data.design import as_tensor
from pyro_dropout.likelihoods._observation import Observation

#: Predictions are computed once, so they can afford more points than a training step.
PREDICTION_POINTS = 48

#: So few points give a cdf to six places, if f's spread is below this share of the peak's width.
_FEW_POINTS, _NARROW = 4, 0.25

#: Every subclass, by its key.
CLASSES: dict[str, type["Likelihood"]] = {}


class Likelihood(Restarting):
    """The base of all likelihoods. A subclass states p(y | f); the base integrates over f.

    Calling a likelihood on a layer's output samples the site `name` inside the plate
    ``<name>_rows``. The site's ``log_prob`` is E[log p(y | f)] for Gaussian f, which is the data
    term of Maeda's eq. 2 and not a density; its ``log_density`` is log E[p(y | f)].

    A subclass needs only `distribution`, and `build` if it has parameters. The other methods are
    derived from those; override one where a closed form is quicker.

    Parameters
    ----------
    n_outputs : int
        The number of targets, so that y is ``(n_rows,)`` for 1 and else ``(n_rows, n_outputs)``.
        For `Categorical`, the number of classes.
    name : str
        The observed site.
    expectation : {"auto", "quadrature", "closed_form", "sample"}
        How to compute E[log p(y | f)]. "auto" takes the closed form where it is exact, and else
        quadrature. "sample" draws f from its Gaussian, which makes the loss random.
    n_points : int
        The number of quadrature points or of draws.
    n_rows : int, optional
        The size of the whole data set, when the likelihood is called on minibatches.

    Examples
    --------
    >>> import torch
    >>> from pyro.distributions import Exponential
    >>> from pyro_dropout import GLM
    >>> class Waiting(Likelihood):
    ...     link = "log"
    ...
    ...     def distribution(self, f):
    ...         return Exponential((-f).exp())
    >>> GLM(3, Waiting())(torch.randn(5, 3)).shape
    torch.Size([5])
    """

    #: The name that ``likelihood=`` and the command take. By default the class's dotted path.
    key: ClassVar[str]
    #: What y is: a "measurement", a "count", a "class", or a "time" that may be censored.
    outcome: ClassVar[str] = "measurement"
    #: What f is of E[y]: "identity", "log" or "logit". Only under the first is y standardised.
    link: ClassVar[str | None] = None
    #: For the report: the linear model's name, and what an effect changes.
    title: ClassVar[str] = "regression"
    effect: ClassVar[str] = "the linear predictor of {target}"
    #: What exp(effect) multiplies, such as "odds", if that has a name.
    ratio: ClassVar[str | None] = None
    #: Whether `linked` y is f plus noise of scale exp(`log_scale`), as least squares can fit it.
    additive: ClassVar[bool] = False
    #: The values that y may take, in words, for error messages.
    support: str = "finite numbers within the support of its distribution"
    #: If y is a measurement that may be exactly 0 and no less, the most that it can be.
    upper: float | None = None
    #: The model's further keywords, each with a number for every row. Where they are given, they
    #: follow `noise` in every call, shaped ``(n_rows, 1)``.
    takes: ClassVar[tuple[str, ...]] = ()
    #: Whether y is a whole number.
    discrete: ClassVar[bool] = False
    #: Whether `closed_form` is exact.
    exact: ClassVar[bool] = False
    #: Whether the covariance between the predictor's columns matters.
    joint: ClassVar[bool] = False
    #: Whether its classes have an order.
    ordered: ClassVar[bool] = False
    #: Whether `noise` is one vector that trades off against the weights, as cut points do. The
    #: sampler then integrates over it.
    entangled: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.discrete = cls.discrete or cls.outcome in ("count", "class")
        if not isinstance(key := vars(cls).get("key"), str):
            cls.key = key = f"{cls.__module__}.{cls.__qualname__}"
        taken = CLASSES.get(key, cls)
        if taken.__module__ != cls.__module__ and taken.__module__.startswith("pyro_dropout."):
            raise ValueError(f"The key {key!r} belongs to {taken.__name__} already.")
        CLASSES[key] = cls

    def __init__(
        self,
        n_outputs: int = 1,
        *,
        name: str = "y",
        expectation: str = "auto",
        n_points: int = 16,
        n_rows: int | None = None,
    ) -> None:
        super().__init__(name)
        check_count("n_outputs", n_outputs)
        check_count("n_points", n_points)
        choices = ["auto", "quadrature", "sample"]
        if type(self).closed_form is not Likelihood.closed_form:
            choices.append("closed_form")
        check_choice(f"{type(self).__name__}'s expectation", expectation, choices)
        self.n_outputs, self.n_rows = n_outputs, n_rows
        self.expectation, self.n_points = expectation, n_points
        if type(self).information is Likelihood.information:
            # The typical f, and the information there as the data showed it at the start.
            self.register_buffer(
                "typical", torch.tensor([[0.0], [1.0]]).repeat(1, self.n_predictors)
            )
        self.build()
        self.reset_parameters()

    # What a subclass states. f and y are (..., n_rows, k), and `noise` is what `noise()` returned.

    def build(self) -> None:
        """Create the parameters."""

    def noise(self) -> tuple[Tensor, ...]:
        """Return the parameters of p(y | f) other than f."""
        return ()

    def distribution(self, f: Tensor, *noise: Tensor) -> Any:
        """Return p(y | f)."""
        raise NotImplementedError

    def log_prob(self, y: Tensor, f: Tensor, *noise: Tensor) -> Tensor:
        """Return log p(y | f)."""
        return self.distribution(f, *noise).log_prob(y)

    def closed_form(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        """Return E[log p(y | f)] without integrating numerically."""
        raise NotImplementedError

    def predictive_mean(self, f: Moments, *noise: Tensor) -> Tensor:
        """Return E[y]."""
        points, weights = self.points(f, PREDICTION_POINTS)
        return torch.tensordot(weights, _derived.mean(self.distribution(points, *noise), points), 1)

    def conditional_cdf(self, y: np.ndarray, f: np.ndarray, *noise: np.ndarray) -> np.ndarray:
        """Return P(Y <= y | f). For counts it is interpolated smoothly over y > -1."""
        values, *given = (torch.tensor(a, dtype=torch.float64) for a in (y, f, *noise))
        with torch.no_grad():
            return _derived.cdf(self.distribution(*given), values, self.discrete).numpy()

    def peak(self, y: Tensor, *noise: Tensor) -> tuple[Tensor, Tensor] | None:
        """Return the f at which p(y | f) peaks, and the peak's width, if it can be narrow."""
        if self.link not in ("identity", "log") or self.n_predictors != self.n_outputs:
            return None
        place = y.clamp(min=0.5 if self.discrete else 1e-30).log() if self.link == "log" else y
        information = _derived.information(lambda f: self.distribution(f, *noise), place)
        width = information.nan_to_num(0).rsqrt()
        return place, width.clamp(max=0.7) if self.link == "log" else width

    def allows(self, y: Tensor) -> Tensor:
        """Return which values lie in the support."""
        f, noise = y.new_zeros(self.n_predictors), [part.detach().to(y) for part in self.noise()]
        fn, shaken = (self.distribution(f, *(by * part for part in noise)) for by in (1, 0.99))
        return _derived.in_support(fn, shaken, y)

    def fault(self, y: np.ndarray) -> str | None:
        """Say what stops a fit to this column of allowed values, after "The target 'y' ..."."""
        return None

    def check_given(self, y: Tensor | None, **given: Any) -> None:
        """Raise an error if what the likelihood `takes` is not valid, or does not go with y."""

    def units(self, y: np.ndarray, weight: np.ndarray, centred: bool) -> tuple[float, float]:
        """Return a centre and a scale for a column of y, under the identity link."""
        centre = np.average(y, weights=weight) if centred else 0.0
        return centre, np.average((y - centre) ** 2, weights=weight) ** 0.5

    def linked(self, y: Tensor) -> Tensor:
        """Return y on the scale of f, for an `additive` likelihood."""
        return y

    def settings_for(self, y: np.ndarray, weight: np.ndarray) -> dict[str, Any]:
        """Return the arguments that an estimator should take from a column of y."""
        return {}

    def varying(self) -> str | None:
        """Return the key of this likelihood with noise that depends on the inputs, if any."""
        return None

    def initialize(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        """Set the noise as if no input mattered, and return the matching intercepts.

        `weight` is ``(n_rows, 1)`` and sums to 1.
        """

        def gain(intercept: Tensor) -> Tensor:
            return (
                weight * self.log_prob(y, self._null(intercept, y, offset), *self.noise())
            ).sum()

        mean = (weight * y).sum(0) if self.n_predictors == self.n_outputs else y.new_zeros(1)
        starts = torch.stack([0 * mean, mean, mean.log().nan_to_num(0, 0, 0)])
        starts = starts.expand(-1, self.n_predictors)
        if offset is not None:
            starts = starts - (weight * offset).sum(0)
        with poutine.block(), pyro.validation_enabled(False):
            return _derived.maximise(
                gain, starts, [p for p in self.parameters() if p.requires_grad]
            )

    def information(self) -> Tensor | float:
        """Return one row's typical Fisher information about f, for each output."""
        (f, at_start), noise = self.get_buffer("typical"), self.noise()
        if self.n_predictors != self.n_outputs:
            return at_start
        now = _derived.information(lambda f: self.distribution(f, *noise), f)
        return now if ((now > 0) & now.isfinite()).all() else at_start

    def row_information(self, f: Tensor, *noise: Tensor) -> Tensor | None:
        """Return each row's, up to a factor, if log p(y | f) is not concave in f."""
        is_even = self.outcome == "measurement" and not self.discrete
        return torch.ones_like(f) if is_even else None

    def curvature(self, n_rows: float) -> Curvature:
        """Return the loss's typical curvature in the noise parameters."""
        return dict.fromkeys(self.parameters(), 2.0 * n_rows)

    # What the base makes of it.

    def _start(self, y: Tensor, weight: Tensor, offset: Tensor | None, **given: Any) -> Tensor:
        """Call `initialize`, and note what the derived `information` needs."""
        intercept = self.initialize(y, weight, offset, **given)
        if "typical" in self._buffers:
            f = self._null(intercept.detach(), y, offset).clone().requires_grad_()
            with torch.enable_grad():
                (score,) = torch.autograd.grad(self.log_prob(y, f, *self.noise()).sum(), f)
            rows = (weight * f).sum(0), (weight * score**2).sum(0).clamp(min=1e-12)
            assign(self.get_buffer("typical"), torch.stack(rows))
        return intercept

    def _null(self, intercept: Tensor, y: Tensor, offset: Tensor | None) -> Tensor:
        f = Moments(intercept.expand(len(y), -1))
        return (f if offset is None else self.shift(f, offset)).mean

    def _as_params(self) -> "Likelihood":
        """Show Pyro every parameter. Return a twin if a handler, as a posterior's, changed any.

        A subclass may read its parameters as plain attributes, and after the handler has gone.
        """
        values = {name: self.param(name) for name, _ in self.named_parameters()}
        own = {name: values[name] for name in self._parameters.keys() & values.keys()}
        if all(value is self._parameters[name] for name, value in own.items()):
            return self
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _parameters={**self._parameters, **own})
        return twin

    @property
    def n_predictors(self) -> int:
        """The number of columns of f."""
        return self.n_outputs

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one row of y."""
        return () if self.n_outputs == 1 else (self.n_outputs,)

    def shift(self, f: Moments, offset: Tensor) -> Moments:
        """Add an offset, shaped ``(n_rows, 1)`` or ``(n_rows, n_outputs)``, to the predictor."""
        return f.shift(offset)

    def noise_scale(self) -> Tensor | float:
        """Return the noise of one row in the units of f, as `MaskedLinear` takes it."""
        variance = 1 / self.information()
        return (variance.mean() if isinstance(variance, Tensor) else variance) ** 0.5

    def expected_log_prob(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        """Return E[log p(y | f)], shaped like y."""
        if self.expectation == "closed_form" or (self.exact and self.expectation == "auto"):
            return self.closed_form(y, f, *noise)
        if self.expectation == "sample":
            refuse_mcmc()
            draws = f.perturb(f.mean.new_empty(self.n_points, *f.mean.shape).normal_())
            return self.log_prob(y, draws, *noise).mean(0)
        points, weights = self.points(f, self.n_points)
        return torch.tensordot(weights, self.log_prob(y, points, *noise), dims=1)

    def predictive_log_density(self, y: Tensor, f: Moments, *noise: Tensor) -> Tensor:
        """Return log E[p(y | f)], shaped like y."""

        def integrate(points: Tensor, log_weights: Tensor, y: Tensor, *noise: Tensor) -> Tensor:
            return (self.log_prob(y, points, *noise) + log_weights).logsumexp(0)

        return self._integrate(integrate, y, f, noise)

    def predictive_cdf(self, y: np.ndarray, f: Moments, *noise: Tensor) -> np.ndarray:
        """Return E[P(Y <= y | f)], shaped like y."""

        def integrate(points: Tensor, log_weights: Tensor, y: Tensor, *noise: Tensor) -> Tensor:
            arrays = (tensor.detach().cpu().numpy() for tensor in (y, points, *noise))
            return (log_weights.exp() * y.new_tensor(self.conditional_cdf(*arrays))).sum(0)

        values = torch.tensor(y, dtype=torch.float64, device=f.mean.device)
        return self._integrate(integrate, values, f, noise, _FEW_POINTS).cpu().numpy()

    def _integrate(
        self,
        integrate: Callable[..., Tensor],
        y: Tensor,
        f: Moments,
        noise: tuple[Tensor, ...],
        count: int = PREDICTION_POINTS,
    ) -> Tensor:
        """Integrate over f by `count` points, and by more where f is wide beside the peak."""

        def by_points(f: Moments, count: int, *given: Tensor) -> Tensor:
            points, weights = self.points(f, count)
            return integrate(points, weights.log().reshape(-1, *[1] * f.mean.dim()), *given)

        if f.var is None or (peak := self.peak(y, *noise)) is None:
            return by_points(f, PREDICTION_POINTS, y, *noise)
        result, std = by_points(f, count, y, *noise), f.std()
        is_wide = std > peak[1]
        is_between = ~is_wide & (std > _NARROW * peak[1]) & (count < PREDICTION_POINTS)
        for cells in (is_wide, is_between):
            if not (chosen := cells.expand_as(result)).any():
                continue
            mean, spread, place, width, *given = (
                part.expand_as(chosen)[chosen].double() for part in (f.mean, std, *peak, y, *noise)
            )
            if cells is is_wide:
                resolved = integrate(*panel_points(mean, spread, place, width), *given)
            else:
                resolved = by_points(Moments(mean, spread**2), PREDICTION_POINTS, *given)
            result = result.masked_scatter(chosen, resolved.to(result))
        return result

    def points(self, f: Moments, count: int) -> tuple[Tensor, Tensor]:
        """Return the integration points of f, on a new first axis, and their weights."""
        return f.nodes(count)

    def check(self, y: Any, n_rows: int) -> Tensor:
        """Return y shaped ``(n_rows, *event_shape)``, or raise an error that names the fault."""
        try:
            y, shape = as_tensor(y), (n_rows, *self.event_shape)
        except TypeError:
            raise ValueError(
                f"The {type(self).__name__} likelihood takes {self.support}, but y holds text or "
                "other objects. Number the labels, or use DropoutClassifier."
            ) from None
        if not self.event_shape and y.shape == (n_rows, 1):
            y = y[:, 0]
        if y.shape != shape:
            raise ValueError(f"y must be shaped {shape}, to match x; got {tuple(y.shape)}.")
        allowed = self.allows(y.double())
        if not allowed.all():
            cell = (~allowed).nonzero()[0].tolist()
            raise ValueError(
                f"The {type(self).__name__} likelihood takes {self.support}, "
                f"but y is {y[tuple(cell)].item():g} in row {cell[0]}."
            )
        return y

    def read_given(self, y: Tensor | None, n_rows: int, given: dict[str, Any]) -> dict[str, Tensor]:
        """Return what it `takes` as columns, or raise an error that names the fault."""
        columns = {}
        for name, values in given.items():
            if values is None:
                continue
            if name not in self.takes:
                raise ValueError(f"The {type(self).__name__} likelihood takes no {name}.")
            if (column := as_tensor(values).double()).shape not in [(), (n_rows,), (n_rows, 1)]:
                raise ValueError(f"{name} must be shaped ({n_rows},); got {tuple(column.shape)}.")
            columns[name] = column.reshape(-1, 1).expand(n_rows, 1).contiguous()
        self.check_given(
            y, **{name: own if y is None else own.to(y.device) for name, own in columns.items()}
        )
        return columns

    def forward(
        self, f: Moments, y: Any = None, *, sample_weight: Tensor | None = None, **given: Tensor
    ) -> Tensor:
        """Observe y, or draw it, given the predictor f, shaped ``(..., n_rows, n_outputs)``."""
        if not isinstance(f, Moments):
            raise TypeError(
                "A likelihood takes a layer's whole output, mean and variance; "
                f"got {type(f).__name__}."
            )
        n_rows, width = f.mean.shape[-2:]
        if width != self.n_predictors:
            raise ValueError(
                f"This likelihood needs {self.n_predictors} outputs from the last layer; "
                f"got {width}."
            )
        if y is not None:
            y = self.check(y, n_rows).to(f.mean)
        current = self._as_params()
        noise = *current.noise(), *(given[name].reshape(-1, 1) for name in self.takes if given)
        observation = Observation(current, f, noise, sample_weight)
        with (
            pyro.plate(f"{self.name}_rows", n_rows, dim=-1),
            poutine.scale(scale=(self.n_rows or n_rows) / n_rows),
        ):
            return pyro.sample(self.name, observation, obs=y)
