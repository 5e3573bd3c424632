"""The Muon optimizer, and a learning rate schedule over a step or time budget."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import lightning
import torch
from jaxtyping import Float
from lightning.pytorch.callbacks import Timer
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from respre_domain.features.devices import get_fast_dtype

#: The coefficients of Jordan et al.'s iteration X ← aX + b(XXᵀ)X + c(XXᵀ)²X.
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_STEPS = 5
MOMENTUM = 0.95
#: The root mean square of a typical AdamW update, to which Muon's is scaled.
ADAM_UPDATE_RMS = 0.2
ADAM_BETAS = (0.9, 0.98)
#: A matrix with fewer inputs or outputs is a stem or a head, and is updated by AdamW.
MIN_MATRIX_SIDE = 32
#: The minimum warm-up with a time budget only, since start-up consumes that budget.
MIN_WARMUP_STEPS = 50
#: The last learning rate, as a fraction of the peak.
FINAL_LR_FRACTION = 0.005


def orthogonalize_matrices(
    matrices: Float[Tensor, "count rows columns"],
) -> Float[Tensor, "count rows columns"]:
    """Bring all singular values close to 1 by Newton–Schulz iteration.

    Parameters
    ----------
    matrices : Tensor
        A stack of matrices of any scale.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    norms = matrices.norm(dim=(1, 2), keepdim=True) + 1e-12
    result = (matrices / norms).to(get_fast_dtype(matrices.device))
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = result @ result.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        result = torch.baddbmm(result, polynomial, result, beta=a)
    return result.to(matrices.dtype)


def _is_hidden_matrix(parameter: Tensor) -> bool:
    return parameter.ndim in (2, 4) and min(parameter.shape[:2]) >= MIN_MATRIX_SIDE


class Muon(torch.optim.AdamW):
    """Muon for hidden weight matrices and kernels, and AdamW for other parameters.

    Parameters
    ----------
    params : iterable of Tensor, or of dict
        Parameters or parameter groups. Each group is split into two: an AdamW group
        at an even index of `param_groups`, and a Muon group after it.
    lr : float
        The learning rate of both algorithms.
    weight_decay : float
        The decoupled weight decay of the Muon groups. The AdamW groups have none.

    Notes
    -----
    Unlike Jordan et al. (2024), updates are scaled to AdamW's size, so that one
    learning rate serves both. `torch.optim.Muon` accepts 2D parameters only.
    """

    def __init__(self, params: Iterable[Any], lr: float, weight_decay: float) -> None:
        items = list(params)
        groups = []
        for group in items if isinstance(items[0], dict) else [{"params": items}]:
            parameters = list(group["params"])
            matrices = [p for p in parameters if _is_hidden_matrix(p)]
            others = [p for p in parameters if not _is_hidden_matrix(p)]
            groups.append({**group, "params": others, "weight_decay": 0.0})
            groups.append({"weight_decay": weight_decay, **group, "params": matrices})
        super().__init__(groups, lr=lr, betas=ADAM_BETAS)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups[1::2]:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    by_shape[parameter.shape].append(parameter)
            for matrices in by_shape.values():
                self._update_matrices(matrices, group["lr"], group["weight_decay"])
        super().step()
        return loss

    def _update_matrices(
        self, matrices: list[Any], lr: float, weight_decay: float
    ) -> None:
        """Update matrices of one shape, and clear their gradients to skip AdamW."""
        gradients = torch.stack([matrix.grad for matrix in matrices])
        # The stacked momentum of all the matrices is the state of the first.
        state = self.state[matrices[0]]
        if "momentum" not in state:
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(gradients))
        momentum = state["momentum"].lerp_(gradients, 1 - MOMENTUM)
        nesterov = gradients.lerp_(momentum, MOMENTUM)
        update = orthogonalize_matrices(nesterov.flatten(2))
        scale = ADAM_UPDATE_RMS * max(update.shape[1:]) ** 0.5
        updates = update.reshape(gradients.shape).unbind()
        torch._foreach_mul_(matrices, 1 - lr * weight_decay)
        torch._foreach_add_(matrices, updates, alpha=-lr * scale)
        for matrix in matrices:
            matrix.grad = None


def get_budget_fraction(trainer: lightning.Trainer) -> float:
    """Return the larger of the consumed fractions of the step and time budgets.

    Parameters
    ----------
    trainer : lightning.Trainer
        A running trainer. Under DDP, every rank must call this, and gets the value
        of rank 0. Without a budget, the fraction is 0.
    """
    fraction = 0.0
    if trainer.max_steps > 0:
        fraction = (trainer.global_step + 0.5) / trainer.max_steps
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, Timer) and callback.time_remaining() is not None:
            elapsed = callback.time_elapsed()
            duration = elapsed + (callback.time_remaining() or 0)
            fraction = trainer.strategy.broadcast(max(fraction, elapsed / duration))
    return min(fraction, 1.0)


def create_warmup_decay_scheduler(
    optimizer: torch.optim.Optimizer,
    trainer: lightning.Trainer,
    warmup: float,
    decay: float,
) -> LambdaLR:
    """Create a linear warm-up, plateau and linear decay over the trainer's budget.

    Parameters
    ----------
    optimizer : Optimizer
        Its learning rates are the plateau's.
    trainer : lightning.Trainer
        The schedule follows `max_steps` or `max_time`, whichever ends first.
    warmup, decay : float
        The initial and the final fraction of the budget.
    """
    has_budget = trainer.max_steps > 0 or any(
        isinstance(callback, Timer)
        for callback in trainer.callbacks  # type: ignore[attr-defined]
    )

    def compute_factor(_: int) -> float:
        fraction = get_budget_fraction(trainer)
        rise = fraction / warmup if warmup and has_budget else 1.0
        if trainer.max_steps < 0:
            rise = min(rise, (trainer.global_step + 1) / MIN_WARMUP_STEPS)
        fall = (1 - fraction) / decay + FINAL_LR_FRACTION if decay else 1.0
        return min(rise, 1.0, fall)

    return LambdaLR(optimizer, compute_factor)
