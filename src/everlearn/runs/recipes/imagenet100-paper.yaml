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
published:
  - settings: {}
    figures: {mocov2plus: {cassle: 68.8}}
