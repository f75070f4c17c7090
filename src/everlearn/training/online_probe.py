"""CaSSLe's online probe: a linear layer that learns every class while the encoder trains."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from everlearn.modalities.loader import Batch, Loader
from everlearn.models.backbone import Backbone


class OnlineProbe(nn.Linear):
    loader: Loader | None = None
    """Labelled images of all classes, while an experiment lasts."""

    def loss(self, backbone: Backbone, batch: Batch) -> Tensor:
        # The authors stay in training mode, which lets other tasks' images into BatchNorm.
        with torch.no_grad():
            features = backbone.eval()(batch.views[0])
        backbone.train()
        return F.cross_entropy(self(features).float(), batch.labels)
