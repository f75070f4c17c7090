# CaSSLe's CIFAR-100 runs (Fini et al. 2022). It needs a GPU.
method: barlow
backbone: resnet18
image_size: 32
mean: [0.4914, 0.4822, 0.4465]
std: [0.247, 0.243, 0.261]
freeze_statistics: false
tasks: 5
epochs: 500
batch_size: 256
optimizer: {name: lars, warmup_epochs: 10, initial_lr: 0.003, interval: epoch}
views: {crop_area: [0.08, 1.0], grey: 0.2}
strategies:
  cassle:
    strategy_options: {hidden: 2048, batch_statistics: true}
methods:
  barlow:
    method_options: {hidden: [2048, 2048], width: 2048}
    optimizer: {lr: 0.3, weight_decay: 1.0e-4}
    views: {solarise: [0.0, 0.2]}
  byol:
    method_options: {hidden: [4096], width: 256, predictor_hidden: 4096, momentum: [0.99, 1.0]}
    optimizer: {lr: 1.0, weight_decay: 1.0e-5}
    views: {solarise: [0.0, 0.2]}
  simclr:
    method_options: {hidden: [2048], width: 256, batch_norm: false, temperature: 0.2}
    optimizer: {lr: 0.4, weight_decay: 1.0e-5}
    views: {brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2}
  vicreg:
    method_options: {hidden: [2048, 2048], width: 2048, variance: 50}
    optimizer: {lr: 0.3, weight_decay: 1.0e-4}
    views: {crop_area: [0.2, 1.0], solarise: [0.1, 0.1]}
