# CaSSLe's ImageNet-100 runs: --train imagenet100/train --test imagenet100/val
base: cifar100-paper
image_size: 224
test_resize: 256
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
epochs: 400
protocol: augmented
score_every_task: false
views: {blur: [0.5, 0.5]}
methods:
  barlow:
    optimizer: {lr: 0.4}
    views: &asymmetric {blur: [1.0, 0.1], solarise: [0.0, 0.2]}
  byol:
    method_options: {predictor_hidden: 8192}
    optimizer: {lr: 0.6}
    probe: {lr: 3.0}
    views: *asymmetric
    strategies:
      pnr: {strategy_options.repulsion: 1.0}
  simclr:
    method_options: {width: 128}
    optimizer: {lr: 0.4, weight_decay: 1.0e-4}
    probe: {lr: 1.0}
    views: {brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2, solarise: [0.0, 0.0]}
  mocov2plus:
    method_options: {width: 128, queue: 65536}
    optimizer: {name: sgd, lr: 0.4, warmup_epochs: 0}
    probe: {lr: 3.0}
    views: {saturation: 0.4, solarise: [0.0, 0.0]}
  swav:
    method_options: {queue_from_epoch: 100, frozen_epochs: 5}
    optimizer: {lr: 0.8, exclude_vectors: true}
    probe: {lr: 0.15}
  vicreg: {optimizer.lr: 0.4}
  vicreg-branches: {optimizer.lr: 0.4}
  simsiam:
    probe: {lr: 30.0}
    views: {<<: *asymmetric, saturation: 0.2}
  dino: {method_options.teacher_temperature: [0.04, 0.07], views: *asymmetric}
  nnclr: {views: *asymmetric}
  supcon:
    method_options: {width: 128, temperature: 0.1}
    optimizer: {name: lars, weight_decay: 1.0e-4, exclude_vectors: true}
    probe: {lr: 1.0}
# Second-hand: from summaries of the paper.
published:
  - settings: {}
    figures:
      barlow: {finetune: 63.1, cassle: 68.2, joint: 80.4, first-task: 63.5}
      swav: {finetune: 64.4, cassle: 66.0, joint: 74.3}
      byol: {finetune: 66.0, cassle: 66.4, joint: 80.3, first-task: 60.6}
      vicreg: {finetune: 61.3, cassle: 64.8, joint: 79.4}
      mocov2plus: {finetune: 62.0, cassle: 68.8, joint: 79.3}
      simclr: {finetune: 61.5, cassle: 68.0, joint: 77.5, first-task: 63.1}
  - settings: {label_fraction: 0.1}
    figures:
      barlow: {finetune: 56.6, cassle: 60.3}
      swav: {finetune: 57.6, cassle: 58.2}
      byol: {finetune: 55.7, cassle: 56.5}
      vicreg: {finetune: 53.6, cassle: 56.5}
      mocov2plus: {finetune: 54.9, cassle: 61.7}
      simclr: {finetune: 52.5, cassle: 58.9}
  - settings: {label_fraction: 0.01}
    figures:
      barlow: {finetune: 42.6, cassle: 47.0}
      swav: {finetune: 42.5, cassle: 43.1}
      byol: {finetune: 42.3, cassle: 43.4}
      vicreg: {finetune: 40.4, cassle: 43.2}
      mocov2plus: {finetune: 40.9, cassle: 47.8}
      simclr: {finetune: 39.7, cassle: 46.8}
  - settings: {}
    measure: transfer_accuracy  # to DomainNet's real images
    classes: 345
    figures:
      barlow: {finetune: 56.2, cassle: 60.3}
      swav: {finetune: 55.9, cassle: 56.9}
      byol: {finetune: 55.0, cassle: 56.9}
      vicreg: {finetune: 54.0, cassle: 56.3}
      mocov2plus: {finetune: 52.4, cassle: 58.7}
      simclr: {finetune: 51.6, cassle: 56.5}
