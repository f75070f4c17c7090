"""VICReg's semi-supervised protocol: train a copy of the backbone, and a classifier, on labels."""

from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import nn

from everlearn.evaluation.augmented import MOMENTUM, probe_rate
from everlearn.hardware import full_range, mixed_precision, seeded
from everlearn.modalities.loader import Loader
from everlearn.models.backbone import Backbone
from everlearn.progress import log, progress
from everlearn.settings import ProbeSettings


def fine_tune(
    backbone: Backbone, loader: Loader, settings: ProbeSettings
) -> tuple[Backbone, nn.Linear]:
    """Give the trained copy and its classifier. `backbone` is left as it was."""
    device, backbone = loader.source.device, deepcopy(backbone).requires_grad_()
    backbone.freeze_statistics = False
    with (
        seeded(loader.seed, device=device),
        progress("Fine-tuning", loader.steps, "steps") as reach,
    ):
        classifier = nn.Linear(backbone.width, int(loader.labels.max()) + 1)
        nn.init.normal_(classifier.weight, std=0.01)
        nn.init.zeros_(classifier.bias)
        model = nn.Sequential(backbone, classifier).to(device).train()
        groups = [{"params": part.parameters()} for part in model]
        optimizer = torch.optim.SGD(groups, momentum=MOMENTUM, weight_decay=settings.weight_decay)
        for step in range(loader.steps):
            batch, (slow, fast) = loader.batch(step), optimizer.param_groups
            fast["lr"] = probe_rate(settings, batch.epoch)
            slow["lr"] = fast["lr"] * settings.backbone_lr / settings.lr
            with mixed_precision(device, full_range(backbone.precision(device))):
                logits = model(batch.views[0])
            F.cross_entropy(logits.float(), batch.labels).backward()
            optimizer.step()
            optimizer.zero_grad()
            reach(step + 1)
    if not classifier.weight.isfinite().all():
        log.warning("Fine-tuning diverged, so it scores at chance. Lower probe.lr.")
    return backbone, classifier.requires_grad_(False)
