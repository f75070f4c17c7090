"""Take one training step, and save or restore all that it changes."""

from collections.abc import Mapping
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from everlearn.hardware import keep_freed_memory, mixed_precision, seeded
from everlearn.methods.base import Outputs, Terms, total
from everlearn.modalities.loader import Batch, Loader
from everlearn.models.anatomy import ATTENTION
from everlearn.models.attention import fastest_attention
from everlearn.ops.distributed import ranks
from everlearn.ops.distributed.batches import with_averaged_gradients
from everlearn.settings import Settings
from everlearn.storage import under
from everlearn.training import optimizers
from everlearn.training.learner import Learner

MOST_GRAPHS = 64  # of one function: each size of view, with or without each effect, has its own
# Tasks can be short, so the loss scale starts lower and climbs sooner than torch's own.
FIRST_SCALE, STEPS_TO_DOUBLE_SCALE = 2.0**12, 200
SCALER_STATE = ("scale", "_growth_tracker")


class _Losses(nn.Module):
    """A step's whole forward pass, as the one call that DistributedDataParallel needs."""

    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self.learner = learner

    def forward(self, batch: Batch, labelled: Batch | None) -> tuple[Terms, Outputs]:
        method, strategy, probe = self.learner.method, self.learner.strategy, self.learner.probe
        outputs = method(batch.views)
        terms = method.loss(batch, outputs) | strategy.loss(method, batch, outputs)
        if probe is not None and labelled is not None:
            terms["probe"] = probe.loss(method.backbone, labelled)
        return terms, outputs


class Trainer:
    """A learner with its optimiser, on one task."""

    def __init__(self, learner: Learner, loader: Loader, settings: Settings) -> None:
        keep_freed_memory()
        self.method, self.strategy, self.probe = learner.method, learner.strategy, learner.probe
        self.loader, self.settings = loader, settings.optimizer
        self.checkpoint_seconds = settings.checkpoint_seconds
        self.device = loader.source.device
        self.dtype = self.method.backbone.precision(self.device)
        self.model = learner.train()
        self.optimizer = optimizers.build_optimizer(learner, self.settings)
        self.scaler = self._new_scaler()
        self._attends = any(ATTENTION.search(name) for name, _ in learner.named_modules())
        losses = _Losses(learner)
        if settings.compile:
            torch.compiler.reset()  # an earlier task's graphs are of no use
            torch._dynamo.config.recompile_limit = MOST_GRAPHS
            mode = "reduce-overhead" if self.device.type == "cuda" else None  # CUDA graphs
            losses.compile(dynamic=False, mode=mode)
        self._losses = with_averaged_gradients(losses)

    @property
    def steps(self) -> int:
        return self.loader.steps

    def shrink_batch(self, size: int) -> None:
        self.loader.batch_size = size
        if self.probe and self.probe.loader:
            self.probe.loader.batch_size = min(self.probe.loader.batch_size, size)

    def learning_rate(self, step: int) -> float:
        loader = self.loader
        return optimizers.learning_rate(
            self.settings, step, loader.steps_per_epoch, loader.epochs, loader.batch_size
        )

    def step(self, step: int) -> tuple[Terms, Outputs]:
        """Train on one batch. Only float16 reads a value back, which drains a GPU's queue."""
        rate = self.learning_rate(step)
        peak = optimizers.peak_rate(self.settings, self.loader.batch_size)
        for group in self.optimizer.param_groups:
            group["lr"] = (peak if group["constant"] else rate) * group["lr_scale"]

        batch = self.strategy.prepare(self.loader.batch(step))
        labelled = self.probe.loader.batch(step) if self.probe and self.probe.loader else None
        self.method.before_step(batch.epoch)
        with (
            seeded(self.loader.seed, self.loader.task, step, device=self.device),
            mixed_precision(self.device, self.dtype),
            fastest_attention(self.device, self.dtype) if self._attends else nullcontext(),
        ):
            terms, outputs = self._losses(batch, labelled)
        loss = total(terms)
        terms |= {"loss": loss, "gradient_norm": self._descend(loss)}
        self.method.after_step(step / self.steps)
        self.strategy.after_step()
        return {name: value.detach() for name, value in terms.items()}, outputs

    def _descend(self, loss: Tensor) -> Tensor:
        """Step the optimiser. Return the gradient's norm, or 0 if the loss scale was too high."""
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        gradients = [weight.grad for weight in self.model.parameters() if weight.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        # Not `scaler.step`, which leaves skipping to a fused optimiser: Muon is only partly one.
        # An overflow with no scale left to blame is divergence, and goes on to be reported.
        if self.scaler.is_enabled() and not norm.isfinite() and self.scaler.get_scale() > 1:
            norm = torch.zeros_like(norm)
        else:
            self.optimizer.step()
        self.scaler.update()
        self.optimizer.zero_grad()
        return norm

    def snapshot(self) -> dict[str, Tensor]:
        """Copy everything that a step changes."""
        state = dict(self.model.state_dict(prefix="model."))
        moments = optimizers.optimizer_state(self.optimizer)
        state |= {f"optimizer.{key}": tensor for key, tensor in moments.items()}
        if scaler := self.scaler.state_dict():
            state |= {f"scaler.{key}": torch.tensor(scaler[key]) for key in SCALER_STATE}
        # A GPU that waits for a lost process copies nothing more, not even for a checkpoint.
        home = torch.device("cpu") if ranks.active_ranks() > 1 else self.device
        return {key: tensor.to(home, copy=True) for key, tensor in state.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.optimizer.zero_grad()  # a step that ran out of memory may have left some
        self.scaler = self._new_scaler()
        saved = {key: value.item() for key, value in under("scaler.", state).items()}
        self.scaler.load_state_dict(self.scaler.state_dict() | saved)
        self.model.load_state_dict(under("model.", state))
        optimizers.restore_optimizer(self.optimizer, under("optimizer.", state))

    def _new_scaler(self) -> torch.amp.GradScaler:
        return torch.amp.GradScaler(
            self.device.type,
            FIRST_SCALE,
            growth_interval=STEPS_TO_DOUBLE_SCALE,
            enabled=self.dtype == torch.float16,
        )

    def is_finite(self) -> bool:
        floats = [t for t in self.model.state_dict().values() if t.is_floating_point()]
        return bool(torch.stack(torch._foreach_norm(floats)).isfinite().all())
